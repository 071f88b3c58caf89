//! The API server: keeps the resources in the state store that it embeds, and drives actors from state to state.
//!
//! Any server takes any call. The leader of an atespace's range drives that atespace's actors and does its chores; the
//! leader of the system's range keeps the workers' leases. Leadership only divides the work. Every write is guarded, so
//! two servers that both believe they lead can do no harm.

mod access;
mod api;
mod audit;
mod backup;
mod chores;
mod error;
mod fleet;
mod golden;
mod leader;
mod lifecycle;
mod model;
mod records;
mod sharing;
mod trust;
mod validate;

use std::{collections::HashSet, io, num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use loam_identity::{Channels, Door, Role, jwt::Providers};
use loam_snapshot::Bucket;
use loam_statestore::Store;
use tokio::{net::TcpListener, sync::Notify};

use crate::{
    access::Grants,
    api::Limits,
    fleet::{Leases, Roster},
    lifecycle::Turns,
    records::Records,
    trust::Trust,
};
pub use crate::{
    audit::Audit,
    backup::{Backup, Header, Schedule},
    trust::renew_own,
};

pub struct Config {
    /// Callers without a certificate are let in whatever it says, and then need a token.
    pub door: Door,
    /// Where this server keeps the CA.
    pub authority_file: PathBuf,
    pub providers: Providers,
    /// The ids of users who are always global owners.
    pub bootstrap_owners: HashSet<String>,
    /// The URL that actors' tokens name as their issuer.
    pub issuer: String,
    /// From one user.
    pub calls_per_second: NonZeroU32,
    pub audit: Audit,
    pub store: Store,
    pub bucket: Bucket,
    /// How long a worker may go unheard before its actors are given up.
    pub lease: Duration,
    pub backups: Option<Schedule>,
}

struct Server {
    records: Records,
    bucket: Bucket,
    trust: Trust,
    providers: Providers,
    grants: Grants,
    limits: Limits,
    audit: Audit,
    issuer: String,
    leases: Leases,
    roster: Roster,
    turns: Turns,
    /// Rung when this server has stored a chore.
    chore_bell: Notify,
    servers: Channels,
    agents: Channels,
    workers: Channels,
}

/// Serves the API and the store's own protocol on `listener`. Returns only if the store has failed.
pub async fn run(config: Config, listener: TcpListener) -> io::Error {
    let Config { door, store, bucket, backups, .. } = config;
    let channels = |role| Channels::new(door.credentials.clone(), role);
    let records = Records(store.clone());
    let server = Arc::new(Server {
        trust: Trust::new(records.clone(), door.credentials.clone(), config.authority_file),
        providers: config.providers,
        grants: Grants::new(records.clone(), config.bootstrap_owners),
        limits: Limits::new(config.calls_per_second),
        audit: config.audit,
        issuer: config.issuer,
        leases: Leases::new(records.clone(), config.lease),
        records,
        bucket,
        roster: Roster::default(),
        turns: Turns::default(),
        chore_bell: Notify::new(),
        servers: channels(Role::Server),
        agents: channels(Role::Agent),
        workers: channels(Role::Worker),
    });
    let health = tonic_health::server::HealthReporter::new();
    let service = api::service(server.clone(), health.clone());
    tokio::select! {
        failure = store.run() => failure,
        never = loam_identity::serve(listener, Door { anonymous: true, ..door }, service) => match never {},
        never = server.trust.follow() => match never {},
        never = server.providers.keep_fresh() => match never {},
        never = server.limits.forget_the_quiet() => match never {},
        never = server.leases.keep() => match never {},
        never = server.follow_roster() => match never {},
        never = server.sweep_claims() => match never {},
        never = server.do_chores() => match never {},
        Some(never) = OptionFuture::from(backups.as_ref().map(|backups| backups.keep(&store, server.bucket.url()))) => match never {},
        never = api::report_health(&store, health) => match never {},
    }
}
