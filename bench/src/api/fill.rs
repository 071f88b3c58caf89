//! The actors that the API is timed on.

use std::{ops::Range, time::Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use loam_identity::Credentials;
use loam_proto::{Name, v1};
use loam_statestore::{Key, Table, Txn};

use super::Api;
use crate::store::Loam;

/// Few enough for the small cluster to have a full page in each.
pub const ATESPACES: usize = 10;
const TEMPLATE: &str = "template";
/// The API server's table of actors.
const ACTORS: Table = Table::new(2);
const BATCH: usize = 500;

pub fn atespace(number: usize) -> String {
    format!("{}-team", char::from(b"bdgjmpsuwz"[number % ATESPACES]))
}

pub fn actor(number: usize) -> v1::ObjectRef {
    v1::ObjectRef { atespace: atespace(number), name: format!("actor-{:08}", number / ATESPACES) }
}

fn metadata(v1::ObjectRef { atespace, name }: v1::ObjectRef) -> Option<v1::ResourceMetadata> {
    Some(v1::ResourceMetadata { atespace, name, ..Default::default() })
}

fn any_name() -> v1::ObjectRef {
    v1::ObjectRef { atespace: atespace(rand::random_range(..ATESPACES)), name: format!("n{:x}", rand::random::<u64>()) }
}

/// With a template, and `user` as its editor.
pub async fn open_atespace(mut admin: Api, name: String, user: &Credentials) -> Result<()> {
    let unscoped = |name: &str| v1::ObjectRef { atespace: String::new(), name: name.into() };
    let atespace = Some(v1::Atespace { metadata: metadata(unscoped(&name)) });
    admin.create_atespace(v1::CreateAtespaceRequest { atespace }).await?;
    let bindings = vec![v1::Binding { role: "editor".into(), members: vec![format!("user:{}", user.principal)] }];
    let access_policy = Some(v1::AccessPolicy { metadata: metadata(unscoped("default")), bindings });
    let request = v1::CreateAtespaceAccessPolicyRequest { atespace: Some(unscoped(&name)), access_policy };
    admin.create_atespace_access_policy(request).await?;
    create_template(admin, v1::ObjectRef { atespace: name, name: TEMPLATE.into() }).await
}

async fn create_template(mut api: Api, name: v1::ObjectRef) -> Result<()> {
    let golden_snapshot_config = Some(v1::GoldenSnapshotConfig { mode: v1::GoldenSnapshotMode::Disabled.into() });
    let image = format!("idle@sha256:{}", "0".repeat(64));
    let template = v1::ActorTemplate {
        metadata: metadata(name),
        containers: vec![v1::Container { name: "idle".into(), image, ..Default::default() }],
        resources: Some(v1::ResourceRequirements {
            limits: Some(v1::Resources { cpu_millicores: 1, memory_bytes: 1 }),
        }),
        snapshot_config: Some(v1::SnapshotConfig { golden_snapshot_config, ..Default::default() }),
        ..Default::default()
    };
    Ok(api.create_actor_template(v1::CreateActorTemplateRequest { actor_template: Some(template) }).await.map(drop)?)
}

async fn create_actor(mut api: Api, name: v1::ObjectRef) -> Result<()> {
    let actor_template = Some(v1::ObjectRef { atespace: name.atespace.clone(), name: TEMPLATE.into() });
    let actor = Some(v1::Actor { metadata: metadata(name), actor_template, ..Default::default() });
    Ok(api.create_actor(v1::CreateActorRequest { actor }).await.map(drop)?)
}

pub async fn create_any_template(api: Api) -> Result<()> {
    create_template(api, any_name()).await
}

pub async fn create_any_actor(api: Api) -> Result<()> {
    create_actor(api, any_name()).await
}

pub async fn through_api(clients: &[Api], count: usize) -> Result<()> {
    let numbered = stream::iter((0..count).zip(clients.iter().cycle())).map(Ok);
    numbered.try_for_each_concurrent(64, |(number, api)| create_actor(api.clone(), actor(number))).await
}

/// Copies of each atespace's first actor under other names. The API would take a quarter of an hour for ten million.
pub async fn through_store(loam: &Loam, numbers: Range<usize>) -> Result<()> {
    let (began, store) = (Instant::now(), loam.dial().await?);
    let copy = async |first: usize| {
        let (atespace, name): (Name, _) = (atespace(first).parse()?, actor(0).name);
        let original = store.get(&Key::new(ACTORS, &atespace, &name)).await?.context("no first actor")?.value;
        let at =
            original.windows(name.len()).position(|part| part == name.as_bytes()).context("no name in the record")?;
        let copies = (first..numbers.end).step_by(ATESPACES).take(BATCH).map(actor);
        let txn = copies.fold(Txn::new(&atespace), |txn, copy| {
            let record = [&original[..at], copy.name.as_bytes(), &original[at + name.len()..]].concat();
            txn.put(&Key::new(ACTORS, &atespace, copy.name), record)
        });
        anyhow::Ok(store.commit(txn).await.map(drop)?)
    };
    let firsts = numbers.clone().step_by(ATESPACES * BATCH).flat_map(|round| round..round + ATESPACES);
    stream::iter(firsts).map(Ok).try_for_each_concurrent(8, copy).await?;
    loam.come_to_rest().await?;
    println!("{} actors after {:.1?}", numbers.end, began.elapsed());
    Ok(())
}
