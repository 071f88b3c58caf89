//! The `loam` program: its commands, and the wiring of each role.

mod access;
mod backups;
mod client;
mod commands;
mod edit;
mod goal;
mod images;
mod lists;
mod local;
pub mod manifest;
mod output;
mod prerequisites;
mod progress;
mod selector;
mod settings;
mod signals;

pub use client::Client;
pub use commands::Cli;
pub use local::{COUNTER_TEMPLATE, Rig, write_counter_root};
pub use output::note;
