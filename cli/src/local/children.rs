//! Gives each child of `loam up` its certificate and its command line, and the admin a `config.yaml`.

use std::{fmt::Display, time::Duration};

use anyhow::Result;
use itertools::Itertools;
use loam_identity::{Authority, Role, Subject};

use super::{Layout, Shape};
use crate::{
    access::{self, AccessOptions},
    backups::ScheduleOptions,
    settings::Settings,
};

const HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];
/// Actors mostly wait, so a local worker books this many times the CPU that the machine has.
const CPU_OVERBOOKING: usize = 100;

pub struct Child {
    pub name: String,
    pub subject: Subject,
    pub arguments: Vec<String>,
}

fn name(role: Role, number: u16) -> String {
    format!("{}-{number}", role.as_str())
}

impl Child {
    /// Before each start: its last certificate may have expired, or its directory may have been wiped.
    pub fn provision(&self, layout: &Layout) -> Result<()> {
        Authority::open(&layout.authority())?.issue(&self.subject, &layout.private(&self.name)?.join("tls"))?;
        Ok(())
    }
}

pub fn prepare(
    layout: &Layout,
    shape: &Shape,
    extras: &[(Role, String)],
    lifetime: Option<Duration>,
) -> Result<Vec<Child>> {
    let admin = Authority::open(&layout.authority())?.issue(&access::admin(), &layout.private("admin")?)?;
    let api = (0..shape.servers).map(|number| shape.address(Role::Server, number).to_string()).collect_vec();
    let router = shape.address(Role::Router, 0).to_string();
    let settings = Settings::new(api, Some(router), admin);
    settings.save(&layout.settings())?;

    let snapshots = shape.snapshots.clone().unwrap_or_else(|| layout.snapshots());
    let peer = |role, number| format!("{}={}", name(role, number), shape.address(role, number));
    let child = |(role, number)| {
        let name = name(role, number);
        let dir = layout.private(&name)?;
        let usual = Subject::new(role, name.parse()?);
        let subject =
            Subject { hosts: HOSTS.map(String::from).into(), lifetime: lifetime.unwrap_or(usual.lifetime), ..usual };

        let mut arguments = vec![role.as_str().to_owned(), "--supervised".to_owned()];
        let mut set = |option: &str, value: &dyn Display| arguments.push(format!("--{option}={value}"));
        set("tls", &dir.join("tls").display());
        set("listen", &shape.address(role, number));
        if role != Role::Router {
            set("dir", &dir.display());
        }
        if matches!(role, Role::Server | Role::Agent) {
            set("snapshots", &snapshots);
        }
        if role != Role::Server {
            set("servers", &settings.api.join(","));
        }
        let AccessOptions { owner, authentication, client_ca, issuer, rate_limit } = &shape.access;
        if matches!(role, Role::Server | Role::Router) {
            client_ca.client_ca.iter().for_each(|file| set("client-ca", &file.display()));
        }
        if role == Role::Server {
            set("peers", &(0..shape.servers).map(|number| peer(role, number)).join(","));
            set("engine", &shape.engine);
            if let Some(ScheduleOptions { backup_to: Some(to), backup_key: Some(key), backup_every, backup_keep }) =
                &shape.backups
            {
                set("backup-to", to);
                set("backup-key", &key.display());
                set("backup-every", backup_every);
                set("backup-keep", backup_keep);
            }
            set("founding", &layout.0.join("ca/founding").display());
            set("ca", &layout.authority().display());
            let first = format!("https://localhost:{}", shape.address(role, 0).port());
            set("issuer", issuer.as_ref().unwrap_or(&first));
            owner.iter().for_each(|id| set("owner", id));
            authentication.iter().for_each(|file| set("authentication", &file.display()));
            rate_limit.iter().for_each(|limit| set("rate-limit", limit));
        }
        if role == Role::Worker {
            let machine = rustix::system::sysinfo();
            set("agent", &peer(Role::Agent, number));
            set("cpu", &(std::thread::available_parallelism()?.get() * 1000 * CPU_OVERBOOKING));
            set("memory", &(machine.totalram * u64::from(machine.mem_unit) / u64::from(shape.workers)));
            set("actors", &shape.worker_actors);
            for label in shape.labels.iter().filter(|label| label.worker.is_none_or(|only| only == number)) {
                set("label", &format_args!("{}={}", label.key, label.value));
            }
        }
        arguments.extend(extras.iter().filter(|extra| extra.0 == role).map(|extra| extra.1.clone()));
        Ok(Child { name, subject, arguments })
    };
    shape.serving(layout).map(child).collect()
}
