//! One network namespace for each host, all on a bridge in the harness's own, and the cuts between them.

use std::{fmt, net::Ipv4Addr, os::fd::AsFd};

use anyhow::Result;
use itertools::Itertools;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::tool;

/// A place on the network. Each has clients, which are cut off along with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Host(pub u8);

impl Host {
    /// The harness's own namespace. It has no server, and reaches both sides of a partition.
    pub const HUB: Self = Self(99);

    pub fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.0 + 1)
    }

    pub fn address(self) -> String {
        format!("{}:7000", self.ip())
    }

    pub fn namespace(self) -> String {
        if self == Self::HUB { "/proc/1/ns/net".into() } else { format!("/run/netns/{self}") }
    }

    /// Moves the calling thread here, and with it each socket that it opens from now on.
    pub fn enter(self) -> Result<()> {
        let namespace = fs_err::File::open(self.namespace())?;
        Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    fn run(self, line: &str) -> Result<String> {
        tool::run(&format!("nsenter --net={} {line}", self.namespace()))
    }
}

/// The name of the host's server.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::HUB { f.write_str("hub") } else { write!(f, "server-{}", self.0) }
    }
}

/// Packets from the first host do not reach the second.
pub type Cut = (Host, Host);

pub struct Network {
    filtering: Vec<Host>,
}

impl Network {
    pub fn create(hosts: &[Host]) -> Result<Self> {
        tool::run("ip link add hub up type bridge")?;
        tool::run(&format!("ip address add {}/24 dev hub", Host::HUB.ip()))?;
        for host in hosts {
            tool::run(&format!("ip netns add {host}"))?;
            tool::run(&format!("ip link add {host} up master hub type veth peer name eth0 netns {host}"))?;
            host.run(&format!("ip address add {}/24 dev eth0", host.ip()))?;
            host.run("ip link set eth0 up")?;
            host.run("ip link set lo up")?;
        }
        Ok(Self { filtering: Vec::new() })
    }

    /// Packets are dropped as they arrive, so that their sender learns nothing.
    pub fn cut(&mut self, cuts: &[Cut]) -> Result<()> {
        for (to, from) in cuts.iter().map(|(from, to)| (*to, from.ip())).into_group_map() {
            let rule = format!("ip saddr {{ {} }} counter drop", from.iter().join(", "));
            to.run(&format!("nft table ip cut {{ chain input {{ type filter hook input priority 0; {rule}; }}; }}"))?;
            self.filtering.push(to);
        }
        Ok(())
    }

    /// Ends all cuts, and returns how many packets they dropped.
    pub fn heal(&mut self) -> Result<u64> {
        let mut dropped = 0;
        for host in std::mem::take(&mut self.filtering).into_iter().unique() {
            let rules = host.run("nft list table ip cut")?;
            let counts = rules.split_whitespace().tuple_windows().filter(|(word, _)| *word == "packets");
            dropped += counts.filter_map(|(_, count)| count.parse::<u64>().ok()).sum::<u64>();
            host.run("nft delete table ip cut")?;
        }
        Ok(dropped)
    }
}
