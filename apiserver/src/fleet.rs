//! The workers: who is alive, and where an actor should go.

mod leases;
mod placement;
mod roster;

pub(crate) use self::{
    leases::Leases,
    placement::NoPlace,
    roster::{Roster, Worker},
};
