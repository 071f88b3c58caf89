//! Members in one process, over real TLS on loopback and real disks.
#![allow(clippy::unwrap_used)]

mod cluster;
mod data;
mod membership;
mod operations;
mod splits;
