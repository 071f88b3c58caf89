//! The worker's room, and who has booked it. This, and not the scheduler, has the last word on whether an actor fits.

use std::{collections::HashMap, sync::Arc};

use futures::future::join_all;
use loam_proto::{
    node::{Booking, Claim},
    v1::WorkerResources,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};
use tonic::Status;

use super::slot::{Orders, Slot};

pub(super) struct Slots {
    capacity: WorkerResources,
    table: Mutex<Table>,
    changed: Notify,
    /// Each claim, as it closes to traffic.
    pub closings: broadcast::Sender<Claim>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<Claim, Arc<Slot>>,
    last_number: u64,
    draining: bool,
}

impl Table {
    fn allocated(&self) -> WorkerResources {
        let living = self.slots.values().filter(|slot| !slot.has_ended());
        living.fold(WorkerResources::default(), |sum, slot| sum.with(&slot.limits))
    }
}

impl Slots {
    pub fn new(capacity: WorkerResources) -> Self {
        Self { capacity, table: Mutex::default(), changed: Notify::new(), closings: broadcast::Sender::new(1024) }
    }

    pub fn reserve(&self, booking: Booking) -> Result<(Arc<Slot>, Orders), Status> {
        let mut table = self.table.lock();
        if table.draining {
            return Err(Status::unavailable("the worker is stopping"));
        }
        if !table.allocated().with(&booking.limits.unwrap_or_default()).fits_in(&self.capacity) {
            return Err(Status::resource_exhausted("the worker is full"));
        }
        table.last_number += 1;
        let (slot, orders) = Slot::new(Claim { epoch: booking.epoch, number: table.last_number }, booking);
        table.slots.insert(slot.claim, slot.clone());
        self.changed.notify_one();
        Ok((slot, orders))
    }

    pub fn get(&self, claim: Claim) -> Option<Arc<Slot>> {
        self.table.lock().slots.get(&claim).cloned()
    }

    pub fn remove(&self, claim: Claim) {
        self.table.lock().slots.remove(&claim);
        self.changed.notify_one();
    }

    /// What is booked, and whether the worker is draining.
    pub fn load(&self) -> (WorkerResources, bool) {
        let table = self.table.lock();
        (table.allocated(), table.draining)
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Refuses all later bookings, and returns the present ones.
    pub fn drain(&self) -> Vec<Arc<Slot>> {
        let mut table = self.table.lock();
        table.draining = true;
        self.changed.notify_one();
        table.slots.values().cloned().collect()
    }

    /// Ends a drain.
    pub fn reopen(&self) {
        self.table.lock().draining = false;
    }

    pub async fn stop_all(&self) {
        let slots: Vec<_> = self.table.lock().slots.values().cloned().collect();
        join_all(slots.iter().map(|slot| slot.stop())).await;
    }
}
