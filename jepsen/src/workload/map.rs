//! Registers, transactions and lists: three ways to use a few keys.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use loam_statestore::{Key, Record, Span, StoreError, Table, Txn};
use rand::{RngExt, seq::IteratorRandom};

use super::client::{Client, decode, outcome_of, unique};
use crate::{
    check::map::{Committed, Guard, Op, Slot, Value},
    history,
    tool::eventually,
};

const TABLE: Table = Table::new(40);
const TXN_SLOTS: Slot = 4;
const LIST_SLOTS: Slot = 8;

pub async fn register(client: &mut Client<'_>) -> Result<()> {
    while client.turn().await {
        let mut keys = Keys::current(client);
        let write = vec![(0, Some(unique()))];
        if client.dice.random_bool(0.3) {
            keys.commit(client, Vec::new(), write).await;
        } else if keys.get(client, 0).await? {
            keys.commit(client, vec![keys.unchanged(0)], write).await;
        }
    }
    Ok(())
}

pub async fn read(client: &mut Client<'_>) -> Result<()> {
    while client.turn().await {
        Keys::current(client).get(client, 0).await?;
    }
    Ok(())
}

pub async fn txn(client: &mut Client<'_>) -> Result<()> {
    while client.turn().await {
        let mut keys = Keys::current(client);
        if keys.scan(client, 0, TXN_SLOTS).await? {
            // Guards and writes are drawn apart, so that write skew would show.
            let dice = &mut client.dice;
            let guards = (0..TXN_SLOTS).sample(dice, 2).into_iter().map(|slot| keys.unchanged(slot)).collect();
            let written = (0..TXN_SLOTS).sample(dice, 2).into_iter();
            let writes = written.map(|slot| (slot, dice.random_bool(0.8).then(unique))).collect();
            keys.commit(client, guards, writes).await;
        }
    }
    Ok(())
}

pub async fn list(client: &mut Client<'_>) -> Result<()> {
    while client.turn().await {
        let mut keys = Keys::current(client);
        let slot = client.dice.random_range(..LIST_SLOTS);
        let (guards, writes) = match client.dice.random_range(0..10) {
            0 => (Vec::new(), (0..LIST_SLOTS).map(|slot| (slot, None)).collect()),
            1 => (vec![Guard::AllAbsent], vec![(slot, Some(unique()))]),
            2 | 3 => (vec![Guard::Present(slot)], vec![(slot, None)]),
            _ => (vec![Guard::Holds(slot, None)], vec![(slot, Some(unique()))]),
        };
        keys.commit(client, guards, writes).await;
        let (from, limit) = (client.dice.random_range(..LIST_SLOTS / 2), client.dice.random_range(1..=LIST_SLOTS));
        keys.scan(client, from, limit).await?;
    }
    Ok(())
}

pub async fn read_back(client: &mut Client<'_>) -> Result<()> {
    for generation in client.generations() {
        let mut keys = Keys::of(client, generation);
        let read = async || keys.scan(client, 0, Slot::MAX).await?.then_some(()).context("the scan failed");
        eventually("a last scan", read).await?;
    }
    Ok(())
}

/// One generation's keys, and what this client has read of them.
struct Keys {
    object: String,
    prefix: Key,
    seen: BTreeMap<Slot, (Value, u64)>,
}

impl Keys {
    fn current(client: &Client<'_>) -> Self {
        Self::of(client, client.generation())
    }

    fn of(client: &Client<'_>, generation: u64) -> Self {
        let prefix = Key::new(TABLE, &client.partition, format!("{generation}/"));
        Self { object: format!("{}/{generation}", client.partition), prefix, seen: BTreeMap::new() }
    }

    fn key(&self, slot: Slot) -> Key {
        Key { name: format!("{}{slot}", self.prefix.name), ..self.prefix.clone() }
    }

    fn unchanged(&self, slot: Slot) -> Guard {
        Guard::Holds(slot, self.seen.get(&slot).map(|(value, _)| *value))
    }

    fn see(&mut self, slot: Slot, record: &Record) -> Result<Value> {
        let value = decode(&record.value)?;
        self.seen.insert(slot, (value, record.revision));
        Ok(value)
    }

    /// Returns whether it was answered.
    async fn get(&mut self, client: &Client<'_>, slot: Slot) -> Result<bool> {
        let called = client.now();
        let Ok(found) = client.site.store.get(&self.key(slot)).await else {
            client.record_read(&self.object, called, None);
            return Ok(false);
        };
        let value = found.map(|record| self.see(slot, &record)).transpose()?;
        client.record_read(&self.object, called, Some(history::Op::Map(Op::Get(slot, value))));
        Ok(true)
    }

    /// Returns whether it was answered.
    async fn scan(&mut self, client: &Client<'_>, from: Slot, limit: u8) -> Result<bool> {
        let mut span = Span::prefixed(&self.prefix);
        if let Some(before) = from.checked_sub(1) {
            span = span.after(&self.key(before));
        }
        let called = client.now();
        let Ok(page) = client.site.store.scan(span, limit.into()).await else {
            client.record_read(&self.object, called, None);
            return Ok(false);
        };
        let mut rows = Vec::new();
        for (key, record) in &page.rows {
            let slot = (0..LIST_SLOTS).find(|slot| self.key(*slot) == *key);
            let slot = slot.with_context(|| format!("a scan of {} returned {key:?}", self.object))?;
            rows.push((slot, self.see(slot, record)?));
        }
        let op = Op::Scan { from, limit, rows, more: page.more };
        client.record_read(&self.object, called, Some(history::Op::Map(op)));
        Ok(true)
    }

    async fn commit(&self, client: &Client<'_>, guards: Vec<Guard>, writes: Vec<(Slot, Option<Value>)>) {
        let txn = guards.iter().fold(Txn::new(&client.partition), |txn, guard| match *guard {
            Guard::Holds(slot, Some(_)) => txn.if_unchanged(&self.key(slot), self.seen[&slot].1),
            Guard::Holds(slot, None) => txn.if_absent(&self.key(slot)),
            Guard::Present(slot) => txn.if_present(&self.key(slot)),
            Guard::AllAbsent => txn.if_none_with_prefix(&self.prefix),
        });
        let txn = writes.iter().fold(txn, |txn, (slot, value)| match value {
            Some(value) => txn.put(&self.key(*slot), value.to_string()),
            None => txn.delete(&self.key(*slot)),
        });
        let called = client.now();
        let answer = client.site.store.commit(txn).await;
        let result = match answer {
            Ok(_) => Committed::Yes,
            Err(StoreError::Conflict(guard)) => Committed::Conflict(guard),
            Err(_) => Committed::Unanswered,
        };
        let op = history::Op::Map(Op::Commit { guards, writes, result });
        client.record(&self.object, called, outcome_of(&answer), op);
    }
}
