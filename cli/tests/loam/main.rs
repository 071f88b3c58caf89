//! The whole product: real `loam` processes, real TLS and real gVisor. They need root, and what `make setup` installs;
//! without it each test fails with the name of what is missing.
#![allow(clippy::unwrap_used)]

mod administration;
mod api;
mod bad_input;
mod certificates;
mod console;
mod failures;
mod lifecycle;
mod manifests;
mod resources;
mod roles;
mod sharing;
mod shell;
mod story;
mod support;
mod wire;
