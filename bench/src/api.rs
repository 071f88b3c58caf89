//! The public API on three servers, over mutual TLS, as a user whom a policy allows.

mod empty;
mod fill;

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Args;
use futures::future::try_join_all;
use loam_identity::{Credentials, Role};
use loam_proto::{
    MAX_MESSAGE_BYTES,
    v1::{self, control_client::ControlClient},
};
use loam_statestore::EngineKind;
use tonic::transport::Channel;

pub use self::empty::EmptyServer;
use self::fill::{ATESPACES, actor, atespace};
use crate::{
    report::{Row, percentile},
    store::Loam,
};

type Api = ControlClient<Channel>;

const FEW: usize = 10_000;
const PAGES: usize = 300;
/// Timed in turn, so that a slow moment of the machine falls on both.
const TURNS: u32 = 4;

#[derive(Args)]
pub struct Options {
    /// How many actors the large cluster holds
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(10_000..100_000_000))]
    actors: u32,
    /// The numbers of concurrent callers
    #[arg(long, value_delimiter = ',', default_value = "1,64,512", value_parser = clap::value_parser!(u16).range(1..))]
    callers: Vec<u16>,
    /// How long each rate is timed
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u64).range(1..3600))]
    seconds: u64,
}

/// One connection to each server, as a client of a headless Service has.
fn connect(credentials: &Credentials, addresses: &[String]) -> Vec<Api> {
    let client = |address| Api::new(credentials.dial_any(Role::Server, address).channel());
    addresses.chunks(1).map(|address| client(address).max_decoding_message_size(MAX_MESSAGE_BYTES)).collect()
}

/// Calls a second, with `callers` that each make the next as soon as the last is answered.
async fn rate<F>(clients: &[Api], callers: u16, length: Duration, call: fn(Api) -> F) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let began = Instant::now();
    let caller = move |api: Api| async move {
        let mut calls = 0;
        while began.elapsed() < length {
            call(api.clone()).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    let counts =
        try_join_all(clients.iter().cycle().take(callers.into()).map(|api| tokio::spawn(caller(api.clone())))).await?;
    Ok(counts.into_iter().sum::<Result<u32>>().map(f64::from)? / began.elapsed().as_secs_f64())
}

async fn get_actor(mut api: Api) -> Result<()> {
    api.get_actor(v1::GetActorRequest { actor: Some(actor(rand::random_range(..FEW))) }).await?;
    Ok(())
}

/// The median, from a random place in a random atespace on.
async fn page_time(clients: &[Api], actors: usize, page_size: i32) -> Result<Duration> {
    let mut times = Vec::new();
    for mut api in clients.iter().cloned().cycle().take(PAGES) {
        // Early enough for the page to be full.
        let after = actor(rand::random_range(..=actors - ATESPACES * usize::try_from(page_size)?));
        let first = after.name == actor(0).name;
        let page_token = if first { String::new() } else { format!("{}/{}", after.atespace, after.name) };
        let request = v1::ListActorsRequest {
            atespace: after.atespace,
            options: Some(v1::ListOptions { page_size, page_token }),
        };
        let began = Instant::now();
        let listed = api.list_actors(request).await?.into_inner().actors.len();
        times.push(began.elapsed());
        ensure!(listed + 1 >= usize::try_from(page_size)?, "a page has only {listed} actors");
    }
    Ok(percentile(&mut times, 50))
}

pub async fn run(program: &Path, options: &Options) -> Result<Vec<Row>> {
    let loam = Loam::start(program, EngineKind::default()).await?;
    let (user, length) = (loam.issue(Role::User, "bench")?.load()?, Duration::from_secs(options.seconds) / TURNS);
    let (admin, clients) = (connect(&loam.credentials, &loam.addresses), connect(&user, &loam.addresses));
    try_join_all((0..ATESPACES).map(|number| fill::open_atespace(admin[0].clone(), atespace(number), &user))).await?;
    fill::through_api(&clients, FEW).await?;

    let (_peer, address) = EmptyServer::start(&loam).await?;
    let (peers, mut rows) = (connect(&user, &[&address; 3].map(String::clone)), Vec::new());
    for &callers in &options.callers {
        let mut sums = [0.0; 4];
        for _ in 0..TURNS {
            for (sum, clients) in sums.iter_mut().zip([&clients[..], &clients[..1], &peers[..], &peers[..1]]) {
                *sum += rate(clients, callers, length, get_actor).await? / f64::from(TURNS);
            }
        }
        println!(
            "{callers} at a time, over 3 connections and over 1: Loam {:.0?}, the peer {:.0?}",
            &sums[..2],
            &sums[2..]
        );
        let what = format!("GetActor, {callers} at a time, against an empty handler");
        rows.push(Row::rate(&what, sums[0].max(sums[1]), sums[2].max(sums[3]), (callers > 1).then_some(0.6)));
    }

    // The smallest fits in the servers' write buffers, and the others are read from their files.
    let (many, mut filled, mut times) = (options.actors as usize, FEW, Vec::new());
    for actors in [FEW, (many / 10).max(FEW), many] {
        fill::through_store(&loam, std::mem::replace(&mut filled, actors)..actors).await?;
        times.push((actors, [page_time(&clients, actors, 100).await?, page_time(&clients, actors, 1000).await?]));
    }
    for ((fewer, small), (index, size)) in itertools::iproduct!(&times[..2], [100, 1000].into_iter().enumerate()) {
        let what = format!("A page of {size} among {many} actors, against {fewer}");
        rows.push(Row::latency(&what, times[2].1[index], small[index], (*fewer == FEW).then_some(1.0)));
    }

    let templates = rate(&clients, 64, length * TURNS, fill::create_any_template).await?;
    let actors = rate(&clients, 64, length * TURNS, fill::create_any_actor).await?;
    rows.push(Row::rate("CreateActorTemplate, 64 callers, against CreateActor", templates, actors, None));
    Ok(rows)
}
