//! Gives each child of `loam up` its certificate and its command line, and the admin a `config.yaml`.

use std::fmt::Display;

use anyhow::Result;
use itertools::Itertools;
use loam_identity::{Authority, Principal, Role};

use super::{Layout, Shape};
use crate::{backups::ScheduleOptions, settings::Settings};

const HOSTS: [&str; 2] = ["localhost", "127.0.0.1"];
/// Actors mostly wait, so a local worker books this many times the CPU that the machine has.
const CPU_OVERBOOKING: usize = 100;

pub struct Child {
    pub name: String,
    pub role: Role,
    pub arguments: Vec<String>,
}

fn name(role: Role, number: u16) -> String {
    format!("{}-{number}", role.as_str())
}

pub fn prepare(layout: &Layout, shape: &Shape, extras: &[(Role, String)]) -> Result<Vec<Child>> {
    let authority = Authority::open(&layout.private("ca")?.join("ca.pem"))?;
    let admin =
        authority.issue(&Principal { role: Role::User, name: "admin".parse()? }, &[], &layout.private("admin")?)?;
    let api = (0..shape.servers).map(|number| shape.address(Role::Server, number).to_string()).collect_vec();
    let router = shape.address(Role::Router, 0).to_string();
    let settings = Settings { api, router, ca_file: admin.ca, cert_file: admin.certificate, key_file: admin.key };
    fs_err::write(layout.settings(), serde_saphyr::to_string(&settings)?)?;

    let snapshots = shape.snapshots.clone().unwrap_or_else(|| layout.snapshots());
    let peer = |role, number| format!("{}={}", name(role, number), shape.address(role, number));
    let child = |(role, number)| {
        let name = name(role, number);
        let dir = layout.private(&name)?;
        authority.issue(&Principal { role, name: name.parse()? }, &HOSTS, &dir.join("tls"))?;

        let mut arguments = vec![role.as_str().to_owned(), "--supervised".to_owned()];
        let mut set = |option: &str, value: &dyn Display| arguments.push(format!("--{option}={value}"));
        set("tls", &dir.join("tls").display());
        set("listen", &shape.address(role, number));
        if role != Role::Router {
            set("dir", &dir.display());
        }
        match role {
            Role::Server | Role::Agent => set("snapshots", &snapshots),
            _ => set("servers", &settings.api.join(",")),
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
        Ok(Child { name, role, arguments })
    };
    shape.serving(layout).map(child).collect()
}
