use std::{sync::Arc, time::SystemTime};

use loam_proto::{Ref, v1};
use loam_statestore::{StoreError, Txn};

use super::{atespaces, view};
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    lifecycle::{Intent, rewrite},
    model::{Actor, Chore, Meta, Phase, Snapshot, Tag, keys},
    records::{Stored, encode},
    sharing::{Holder, Kind},
    validate::{self, Violations},
};

/// What a caller may say of a tag.
struct Wish {
    name: Ref,
    source: Ref,
    published: bool,
}

impl Wish {
    fn of(given: &v1::Tag) -> Result<Self, Violations> {
        let name = validate::scoped("tag.metadata", given.metadata.as_ref())?;
        let source = validate::scoped("tag.source_actor", given.source_actor.as_ref())?;
        if source.atespace != name.atespace {
            return Err(Violations::invalid("tag.source_actor.atespace", &source.atespace, "must be the tag's own"));
        }
        match validate::known("tag.scope", given.scope)? {
            v1::TagScope::Unspecified => Err(Violations::one("tag.scope", "Required value")),
            scope => Ok(Self { name, source, published: scope == v1::TagScope::Published }),
        }
    }
}

/// Adds the removal of `tag` to `txn`.
pub(super) fn remove(txn: Txn, tag: &Stored<Tag>) -> Txn {
    let release = Chore::Release { snapshot: Box::new(tag.snapshot.clone()), holder: tag.meta.uid };
    release.add_to(txn.if_unchanged(&tag.key, tag.revision).delete(&tag.key), &tag.name.atespace)
}

impl Server {
    pub(super) async fn create_tag(self: &Arc<Self>, request: v1::CreateTagRequest) -> Result<v1::Tag> {
        let wish = Wish::of(&validate::required("tag", request.tag)?)?;
        Ok(view::tag(again_on_conflict(|| self.try_tagging(&wish)).await?, self.bucket.url()))
    }

    async fn try_tagging(self: &Arc<Self>, wish: &Wish) -> Result<Tag> {
        let (atespace, key, meta) = (&wish.name.atespace, keys::tag(&wish.name), Meta::fresh());
        if self.records.get(&key).await?.is_some() {
            return Err(Error::AlreadyExists("tag", wish.name.to_string()));
        }
        let actor = self.suspended(&wish.source).await?;
        let nothing = || Error::Precondition(format!("actor {} has no snapshot yet; run and suspend it", wish.source));
        let taken = actor.state.snapshot.clone().ok_or_else(nothing)?;

        let mut txn = Txn::new(atespace).if_present(&keys::atespace(atespace)).if_absent(&key);
        let shared = if taken.lender.is_some() {
            let holder = Holder { kind: Kind::Tag, name: wish.name.clone(), uid: meta.uid };
            txn = self.borrow(txn, &taken, actor.meta.uid, holder).await?;
            taken
        } else {
            // Nothing that the API shows of the actor changes, so its version stays.
            let (shared, mut lending) = (Snapshot { lender: Some(atespace.clone()), ..taken }, actor.value.clone());
            lending.state.snapshot = Some(shared.clone());
            let holds = [actor.meta.uid, meta.uid].map(|holder| keys::hold(atespace, shared.id, Some(holder)));
            txn = holds.iter().fold(rewrite(txn, &actor, Some(&lending)), |txn, hold| txn.put(hold, ""));
            shared
        };
        let snapshot = Snapshot { tag: Some(meta.uid), ..shared };
        let tag = Tag {
            name: wish.name.clone(),
            meta,
            published: wish.published,
            source: wish.source.name.clone(),
            snapshot,
        };
        match self.records.commit(txn.put(&key, encode(&tag))).await {
            Err(StoreError::Conflict(0)) => Err(atespaces::missing(atespace)),
            written => Ok(written.map(|_| tag)?),
        }
    }

    /// Waits its turn behind a suspend that is under way.
    async fn suspended(self: &Arc<Self>, name: &Ref) -> Result<Stored<Actor>> {
        let find = async || {
            let missing = || Error::Precondition(format!("actor {name} does not exist"));
            self.records.find::<Actor>(keys::actor(name)).await?.ok_or_else(missing)
        };
        let mut actor = find().await?;
        if actor.state.phase != Phase::Suspended {
            self.perform(name, Intent::Settle).await?;
            actor = find().await?;
        }
        match actor.state.phase {
            Phase::Suspended => Ok(actor),
            _ => {
                Err(Error::Precondition(format!("actor {name} is not suspended; only a suspended actor can be tagged")))
            }
        }
    }

    pub(super) async fn get_tag(&self, request: v1::GetTagRequest) -> Result<v1::Tag> {
        Ok(view::tag(self.tag(&validate::scoped("tag", request.tag.as_ref())?).await?.value, self.bucket.url()))
    }

    pub(super) async fn list_tags(&self, request: v1::ListTagsRequest) -> Result<v1::ListTagsResponse> {
        let (records, next_page_token) = self.list(keys::TAGS, &request.atespace, request.options).await?;
        let tags = records.into_iter().map(|tag| view::tag(tag.value, self.bucket.url())).collect();
        Ok(v1::ListTagsResponse { tags, next_page_token })
    }

    pub(super) async fn update_tag(&self, request: v1::UpdateTagRequest) -> Result<v1::Tag> {
        let given = validate::required("tag", request.tag)?;
        let (wish, expected) = (Wish::of(&given)?, validate::guards("tag.metadata", given.metadata.as_ref())?);
        let updated = again_on_conflict(|| async {
            let old = self.tag(&wish.name).await?;
            expected.check(&old.meta)?;
            validate::immutable("tag.source_actor", &old.source, &wish.source.name)?;
            let new = Tag { meta: old.meta.bumped(SystemTime::now()), published: wish.published, ..old.value.clone() };
            self.records.commit(old.replaced_by(&new)).await?;
            Ok(new)
        });
        Ok(view::tag(updated.await?, self.bucket.url()))
    }

    pub(super) async fn delete_tag(&self, request: v1::DeleteTagRequest) -> Result<v1::Tag> {
        let (name, expected) = (validate::scoped("tag", request.tag.as_ref())?, validate::expected(request.options)?);
        let deleted = again_on_conflict(|| async {
            let tag = self.tag(&name).await?;
            expected.check(&tag.meta)?;
            self.records.commit(remove(Txn::new(&name.atespace), &tag)).await?;
            Ok(tag.value)
        });
        Ok(view::tag(deleted.await?, self.bucket.url()))
    }

    async fn tag(&self, name: &Ref) -> Result<Stored<Tag>> {
        self.records.find(keys::tag(name)).await?.ok_or_else(|| Error::NotFound("tag", name.to_string()))
    }
}
