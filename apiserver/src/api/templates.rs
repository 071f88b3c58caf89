use std::sync::Arc;

use loam_proto::{IMPORTED_HOST, ImageRef, Ref, v1};
use loam_statestore::{StoreError, Txn};

use super::{atespaces, tags, view};
use crate::{
    Server,
    error::{Error, Result, again_on_conflict},
    model::{Blueprint, Chore, Golden, Meta, Proto, Tag, Template, keys},
    records::{Stored, encode},
    validate::{self, Violations},
};

impl Server {
    pub(super) async fn create_actor_template(
        &self,
        request: v1::CreateActorTemplateRequest,
    ) -> Result<v1::ActorTemplate> {
        let given = validate::required("actor_template", request.actor_template)?;
        let name = validate::scoped("actor_template.metadata", given.metadata.as_ref())?;
        let spec = validate::template(given)?;
        let config = spec.snapshot_config.clone().unwrap_or_default();
        let location = self.location(&config.storage_location)?;
        self.check_images(&spec).await?;

        let (key, meta) = (keys::template(&name), Meta::fresh());
        let mut txn = Txn::new(&name.atespace).if_present(&keys::atespace(&name.atespace)).if_absent(&key);
        let mut golden = Golden::Disabled;
        if config.golden_snapshot_config.unwrap_or_default().mode() == v1::GoldenSnapshotMode::Enabled {
            golden = Golden::Building;
            txn = Chore::BuildGolden { template: name.name.clone(), uid: meta.uid }.add_to(txn, &name.atespace);
        }
        let template = Template { name, meta, blueprint: Blueprint { spec: Proto(spec), location }, golden };
        match self.records.commit(txn.put(&key, encode(&template))).await {
            Ok(_) if matches!(template.golden, Golden::Building) => self.announce_chores(&template.name.atespace),
            Ok(_) => {}
            Err(StoreError::Conflict(0)) => return Err(atespaces::missing(&template.name.atespace)),
            Err(StoreError::Conflict(_)) => return Err(Error::AlreadyExists("template", template.name.to_string())),
            Err(error) => return Err(error.into()),
        }
        Ok(view::template(template))
    }

    /// A template's `storage_location`, as a path within the cluster's.
    fn location(&self, url: &str) -> Result<String> {
        let outside = || Error::Precondition(format!("storage_location must lie within {}", self.bucket.url()));
        let path = if url.is_empty() { "" } else { self.bucket.path_of(url).ok_or_else(outside)? };
        let plain =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if path.is_empty() || path.split('/').all(|part| plain(part) && part != "atespaces") {
            return Ok(path.to_owned());
        }
        let rule = "its segments must be letters, digits, '_' or '-', and none may be \"atespaces\"";
        Err(Violations::invalid("actor_template.snapshot_config.storage_location", url, rule).into())
    }

    async fn check_images(&self, spec: &v1::ActorTemplate) -> Result<()> {
        let volumes = spec.volumes.iter().filter_map(|volume| Some(&volume.image.as_ref()?.reference));
        let images = spec.containers.iter().map(|container| &container.image).chain(volumes);
        for image in images.filter_map(|image| image.parse::<ImageRef>().ok()) {
            let imported = image.repository.split('/').next() == Some(IMPORTED_HOST);
            if imported && !self.bucket.has_blob(image.digest).await? {
                return Err(Error::Precondition(format!(
                    "{image} is not in this cluster; bring it in with `loam image import`"
                )));
            }
        }
        Ok(())
    }

    pub(super) async fn get_actor_template(&self, request: v1::GetActorTemplateRequest) -> Result<v1::ActorTemplate> {
        let name = validate::scoped("actor_template", request.actor_template.as_ref())?;
        Ok(view::template(self.template(&name).await?.value))
    }

    pub(super) async fn list_actor_templates(
        &self,
        request: v1::ListActorTemplatesRequest,
    ) -> Result<v1::ListActorTemplatesResponse> {
        let (records, next_page_token) = self.list(keys::TEMPLATES, &request.atespace, request.options).await?;
        let actor_templates = records.into_iter().map(|template| view::template(template.value)).collect();
        Ok(v1::ListActorTemplatesResponse { actor_templates, next_page_token })
    }

    pub(super) async fn delete_actor_template(
        self: &Arc<Self>,
        request: v1::DeleteActorTemplateRequest,
    ) -> Result<v1::ActorTemplate> {
        let name = validate::scoped("actor_template", request.actor_template.as_ref())?;
        let expected = validate::expected(request.options)?;
        let deleted = again_on_conflict(|| async {
            let template = self.template(&name).await?;
            expected.check(&template.meta)?;
            let golden = self.records.find::<Tag>(keys::tag(&template.golden_name())).await?;
            let golden =
                golden.filter(|tag| tag.source == tag.name.name && matches!(template.golden, Golden::Ready { .. }));
            self.records.commit(golden.iter().fold(template.removed(), tags::remove)).await?;
            Ok(template.value)
        });
        let template = deleted.await?;
        if matches!(template.golden, Golden::Building | Golden::Failed(_)) {
            // The build's chore would get to it too, but the caller may delete the atespace next.
            self.remove_golden_actor(&name, template.meta.uid).await?;
        }
        Ok(view::template(template))
    }

    async fn template(&self, name: &Ref) -> Result<Stored<Template>> {
        self.records.find(keys::template(name)).await?.ok_or_else(|| Error::NotFound("template", name.to_string()))
    }
}
