use std::collections::{BTreeMap, HashMap};

use loam_proto::store::command::Upkeep;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    Bounds, Key, Partition, Txn,
    machine::{bounds_of, newborn, read_applied, round::Round, save_applied},
};

/// One member's engine, on which each command goes to the group that owns its partition.
struct Replica {
    rows: BTreeMap<Bytes, Bytes>,
    groups: Vec<u64>,
}

impl Replica {
    fn new() -> Self {
        let first = save_applied(0, &newborn(Bounds::default(), None));
        Self { rows: first.into_iter().map(|(key, value)| (key, value.unwrap())).collect(), groups: vec![0] }
    }

    fn owners(&self, partition: &str) -> Vec<u64> {
        let owns = |&group: &u64| {
            read_applied(&self.rows, group).unwrap().is_some_and(|a| bounds_of(&a).contains(partition.as_bytes()))
        };
        self.groups.iter().copied().filter(owns).collect()
    }

    fn round(&mut self, group: u64, commands: Vec<pb::Command>) -> Vec<Outcome> {
        let mut round = Round::new(&self.rows, group, read_applied(&self.rows, group).unwrap().unwrap());
        let outcomes =
            commands.into_iter().map(|command| round.command(command.encode_to_vec().into(), 0).unwrap()).collect();
        for (key, value) in round.finish().0 {
            match value {
                Some(value) => self.rows.insert(key, value),
                None => self.rows.remove(&key),
            };
        }
        outcomes
    }

    fn run<const N: usize>(&mut self, batch: [(u64, Txn); N]) -> Vec<Outcome> {
        self.round(0, batch.map(|(stamp, txn)| pb::Command { stamp, ..txn.0 }).into())
    }
}

fn key(name: &str) -> Key {
    Key::new(Table::new(0), Partition::SYSTEM, name)
}

fn txn() -> Txn {
    Txn::new(Partition::SYSTEM)
}

fn create(name: &str) -> Txn {
    txn().if_absent(&key(name)).put(&key(name), "v")
}

#[test]
fn a_forgotten_request_is_refused_and_takes_no_room() {
    let mut replica = Replica::new();
    replica.run([(1, create("a")), (REMEMBER_MICROS + FORGET_STEP_MICROS, txn().delete(&key("a")))]);
    assert_eq!(replica.run([(1, create("a"))]), [Outcome::TooOld(FORGET_STEP_MICROS)]);
    assert_eq!(replica.rows.keys().filter(|key| key[0] == Table::REQUESTS.0).count(), 1);
}

#[test]
fn a_guard_sees_earlier_entries_of_its_own_round() {
    let mut replica = Replica::new();
    replica.run([(1, create("dir/a"))]);
    let (empty, delete) = (|| txn().if_none_with_prefix(&key("dir/")), txn().delete(&key("dir/a")));
    let outcomes = replica.run([(2, empty()), (3, delete), (4, empty()), (5, create("dir/b")), (6, empty())]);
    assert_eq!(
        [outcomes[0], outcomes[2], outcomes[4]],
        [Outcome::GuardFailed(0), Outcome::Committed(3), Outcome::GuardFailed(0)]
    );
}

#[test]
fn a_command_that_would_write_the_stores_own_rows_is_not_well_formed() {
    assert!(is_well_formed(&create("a").0));
    assert!(!is_well_formed(&txn().put(&Key::new(Table::HEADS, Partition::SYSTEM, ""), "").0));
    assert!(!is_well_formed(&Txn::new(Partition("a\0b".into())).0));
}

#[derive(Clone, Debug)]
enum Step {
    /// Sets or deletes a key if it has this revision, under one of a few request ids.
    Write {
        partition: String,
        name: String,
        expected: u64,
        delete: bool,
        stamp: u64,
    },
    Split(String),
}

fn step() -> impl Strategy<Value = Step> {
    let write = ("[a-d]", "[xy]", prop_oneof![Just(0), 0..5u64], any::<bool>(), 0..12u64);
    prop_oneof![
        8 => write.prop_map(|(partition, name, expected, delete, stamp)| Step::Write { partition, name, expected, delete, stamp }),
        1 => "[a-d]".prop_map(Step::Split),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn retries_and_splits_change_nothing_that_a_plain_map_would_answer(steps in vec(step(), 0..60)) {
        let mut replica = Replica::new();
        let (mut revisions, mut written, mut answered) = (HashMap::new(), HashMap::new(), HashMap::new());
        for (child, step) in (1..).zip(steps) {
            match step {
                Step::Split(partition) => {
                    let owner = replica.owners(&partition)[0];
                    replica.round(owner, vec![pb::Command { partition, upkeep: Some(Upkeep::Split(child)), ..Default::default() }]);
                    replica.groups.extend(read_applied(&replica.rows, child).unwrap().map(|_| child));
                }
                Step::Write { partition, name, expected, delete, stamp } => {
                    let key = Key::new(Table::new(0), Partition(partition.clone()), name);
                    let modelled = *answered.entry((partition.clone(), stamp)).or_insert_with(|| {
                        let current = written.entry(key.encode()).or_insert(0);
                        if *current != expected {
                            return Outcome::GuardFailed(0);
                        }
                        let revision = revisions.entry(partition.clone()).and_modify(|r| *r += 1).or_insert(1);
                        *current = if delete { 0 } else { *revision };
                        Outcome::Committed(*revision)
                    });
                    let txn = Txn::new(key.partition.clone()).if_unchanged(&key, expected);
                    let command = pb::Command { stamp, ..if delete { txn.delete(&key) } else { txn.put(&key, "v") }.0 };
                    let owners = replica.owners(&partition);
                    prop_assert_eq!(owners.len(), 1);
                    for group in replica.groups.clone() {
                        let expected = if group == owners[0] { modelled } else { Outcome::WrongRange(pb::Nothing {}) };
                        prop_assert_eq!(replica.round(group, vec![command.clone()]), [expected]);
                    }
                }
            }
        }
    }
}
