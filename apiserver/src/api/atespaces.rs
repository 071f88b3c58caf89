use loam_proto::{Name, v1};
use loam_statestore::{Key, StoreError, Txn};

use super::{policies, view};
use crate::{
    Server,
    error::{Error, Result},
    model::{Meta, Scope, keys},
    records::{Stored, encode},
    validate,
};

pub(super) fn missing(atespace: &Name) -> Error {
    Error::Precondition(format!("atespace {atespace} does not exist; make it with `loam create atespace {atespace}`"))
}

impl Server {
    pub(super) async fn create_atespace(&self, request: v1::CreateAtespaceRequest) -> Result<v1::Atespace> {
        let given = validate::required("atespace", request.atespace)?;
        let name = validate::unscoped("atespace.metadata", given.metadata.as_ref())?;
        let (key, meta) = (keys::atespace(&name), Meta::fresh());
        match self.records.commit(Txn::new(&name).if_absent(&key).put(&key, encode(&meta))).await {
            Ok(_) => Ok(view::atespace(&name, &meta)),
            Err(StoreError::Conflict(_)) => Err(Error::AlreadyExists("atespace", name.to_string())),
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn get_atespace(&self, request: v1::GetAtespaceRequest) -> Result<v1::Atespace> {
        let name = validate::unscoped("atespace", request.atespace.as_ref())?;
        Ok(view::atespace(&name, &self.atespace(&name).await?.value))
    }

    pub(super) async fn list_atespaces(&self, request: v1::ListAtespacesRequest) -> Result<v1::ListAtespacesResponse> {
        let (records, next_page_token) = self.list::<Meta>(keys::ATESPACES, "", request.options).await?;
        let atespaces = records.iter().filter_map(|meta| Some(view::atespace(&meta.key.partition.atespace()?, meta)));
        Ok(v1::ListAtespacesResponse { atespaces: atespaces.collect(), next_page_token })
    }

    pub(super) async fn delete_atespace(&self, request: v1::DeleteAtespaceRequest) -> Result<v1::Atespace> {
        let name = validate::unscoped("atespace", request.atespace.as_ref())?;
        let expected = validate::expected(request.options)?;
        let still_holds = |kind| Error::Precondition(format!("atespace {name} still holds {kind}; delete them first"));
        loop {
            let meta = self.atespace(&name).await?;
            expected.check(&meta)?;
            let txn = Txn::new(&name)
                .if_unchanged(&meta.key, meta.revision)
                .if_none_with_prefix(&Key::new(keys::ACTORS, &name, ""))
                .if_none_with_prefix(&Key::new(keys::TEMPLATES, &name, ""))
                .if_none_with_prefix(&Key::new(keys::TAGS, &name, ""));
            match self.records.commit(policies::remove(txn.delete(&meta.key), &Scope::Atespace(name.clone()))).await {
                Ok(_) => return Ok(view::atespace(&name, &meta)),
                Err(StoreError::Conflict(0)) => {}
                Err(StoreError::Conflict(1)) => return Err(still_holds("actors")),
                Err(StoreError::Conflict(2)) => return Err(still_holds("templates")),
                Err(StoreError::Conflict(_)) => return Err(still_holds("tags")),
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn atespace(&self, name: &Name) -> Result<Stored<Meta>> {
        self.records.find(keys::atespace(name)).await?.ok_or_else(|| Error::NotFound("atespace", name.to_string()))
    }
}
