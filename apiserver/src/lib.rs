//! The API server: keeps the resources in the state store that it embeds, and drives actors from state to state.
//!
//! Any server takes any call. The leader of an atespace's range drives that atespace's actors and does its chores; the
//! leader of the system's range keeps the workers' leases. Leadership only divides the work. Every write is guarded, so
//! two servers that both believe they lead can do no harm.

mod api;
mod backup;
mod chores;
mod error;
mod fleet;
mod golden;
mod leader;
mod lifecycle;
mod model;
mod records;
mod validate;

use std::{io, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use loam_identity::{Channels, Credentials, Role};
use loam_snapshot::Bucket;
use loam_statestore::Store;
use tokio::{net::TcpListener, sync::Notify};

pub use crate::backup::{Backup, Header, Schedule};
use crate::{
    fleet::{Leases, Roster},
    lifecycle::Turns,
    records::Records,
};

pub struct Config {
    pub credentials: Credentials,
    pub store: Store,
    pub bucket: Bucket,
    /// How long a worker may go unheard before its actors are given up.
    pub lease: Duration,
    pub backups: Option<Schedule>,
}

struct Server {
    records: Records,
    bucket: Bucket,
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
    let Config { credentials, store, bucket, lease, backups } = config;
    let channels = |role| Channels::new(credentials.clone(), role);
    let records = Records(store.clone());
    let server = Arc::new(Server {
        leases: Leases::new(records.clone(), lease),
        records,
        bucket,
        roster: Roster::default(),
        turns: Turns::default(),
        chore_bell: Notify::new(),
        servers: channels(Role::Server),
        agents: channels(Role::Agent),
        workers: channels(Role::Worker),
    });
    let (routes, report_health) = api::routes(&server);
    tokio::select! {
        failure = store.run() => failure,
        never = loam_identity::serve(listener, credentials.clone(), routes) => match never {},
        never = server.leases.keep() => match never {},
        never = server.follow_roster() => match never {},
        never = server.sweep_claims() => match never {},
        never = server.do_chores() => match never {},
        Some(never) = OptionFuture::from(backups.as_ref().map(|backups| backups.keep(&store, server.bucket.url()))) => match never {},
        never = report_health => match never {},
    }
}
