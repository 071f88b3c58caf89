//! The API's lists as streams of pages, so that a reader holds one page however long the list is.

use anyhow::Result;
use futures::{Stream, stream};
use loam_proto::v1;

use crate::{Client, client::Call};

pub(crate) trait Pages<T>: Stream<Item = Result<Vec<T>>> {}

impl<T, S: Stream<Item = Result<Vec<T>>>> Pages<T> for S {}

/// `page` gets one page and the next one's token. A page may be empty; only an empty token ends the list.
fn pages<T>(page: impl AsyncFn(Option<v1::ListOptions>) -> Result<(Vec<T>, String)>) -> impl Pages<T> {
    stream::try_unfold((page, Some(String::new())), async |(page, token)| {
        let Some(page_token) = token else { return Ok(None) };
        let (items, next) = page(Some(v1::ListOptions { page_size: 0, page_token })).await?;
        Ok(Some((items, (page, Some(next).filter(|next| !next.is_empty())))))
    })
}

pub(crate) fn atespaces(client: &Client) -> impl Pages<v1::Atespace> {
    pages(async move |options| {
        let page = client.control().list_atespaces(v1::ListAtespacesRequest { options }).await.to("list atespaces")?;
        Ok((page.atespaces, page.next_page_token))
    })
}

/// Here and below, an empty `atespace` means all of them.
pub(crate) fn templates(client: &Client, atespace: &str) -> impl Pages<v1::ActorTemplate> {
    pages(async move |options| {
        let request = v1::ListActorTemplatesRequest { atespace: atespace.into(), options };
        let page = client.control().list_actor_templates(request).await.to("list actor templates")?;
        Ok((page.actor_templates, page.next_page_token))
    })
}

pub(crate) fn actors(client: &Client, atespace: &str) -> impl Pages<v1::Actor> {
    pages(async move |options| {
        let request = v1::ListActorsRequest { atespace: atespace.into(), options };
        let page = client.control().list_actors(request).await.to("list actors")?;
        Ok((page.actors, page.next_page_token))
    })
}

pub(crate) fn tags(client: &Client, atespace: &str) -> impl Pages<v1::Tag> {
    pages(async move |options| {
        let request = v1::ListTagsRequest { atespace: atespace.into(), options };
        let page = client.control().list_tags(request).await.to("list tags")?;
        Ok((page.tags, page.next_page_token))
    })
}

pub(crate) fn workers(client: &Client) -> impl Pages<v1::Worker> {
    pages(async move |options| {
        let page = client.control().list_workers(v1::ListWorkersRequest { options }).await.to("list workers")?;
        Ok((page.workers, page.next_page_token))
    })
}

pub(crate) fn assignments(client: &Client, worker: v1::ObjectRef) -> impl Pages<v1::ActorAssignment> {
    pages(async move |options| {
        let request = v1::ListWorkerActorAssignmentsRequest { worker: Some(worker.clone()), options };
        match client.control().list_worker_actor_assignments(request).await {
            // It has left since it was listed.
            Err(status) if status.code() == tonic::Code::NotFound => Ok(Default::default()),
            page => page.to("list a worker's actors").map(|page| (page.actor_assignments, page.next_page_token)),
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn only_an_empty_token_ends_a_list() {
        let list = pages(async |options| match &*options.unwrap().page_token {
            "" => Ok((vec![1], "a".into())),
            "a" => Ok((vec![], "b".into())),
            _ => Ok((vec![2], String::new())),
        });
        assert_eq!(list.try_concat().await.unwrap(), [1, 2]);
    }
}
