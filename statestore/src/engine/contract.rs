//! What every engine must do.

use std::collections::BTreeMap;

use bytes::Bytes;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::{Batch, EngineKind, View};
use crate::Span;

const KINDS: [EngineKind; 2] = [EngineKind::Fjall, EngineKind::Sled];

fn key(number: u16) -> Bytes {
    [&[20][..], &number.to_be_bytes()].concat().into()
}

fn all(view: &dyn View) -> Vec<(Bytes, Bytes)> {
    view.scan(Span { start: key(0), end: key(u16::MAX) }).map(Result::unwrap).collect()
}

fn batch() -> impl Strategy<Value = Batch> {
    let write = (0..600u16, proptest::option::weighted(0.7, any::<u8>()));
    vec(write, 0..300).prop_map(|writes| writes.into_iter().map(|(k, v)| (key(k), v.map(|v| vec![v].into()))).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 4, ..Default::default() })]

    #[test]
    fn an_engine_acts_as_a_map_whose_frozen_views_never_change(batches in vec((batch(), any::<bool>()), 1..40)) {
        for kind in KINDS {
            let dir = tempfile::tempdir().unwrap();
            let (engine, mut model, mut frozen) = (kind.open(dir.path()).unwrap(), BTreeMap::new(), Vec::new());
            for (batch, sync) in batches.clone() {
                frozen.push((engine.freeze(), model.clone()));
                model.extend(batch.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
                model.retain(|key, _| batch.get(key) != Some(&None));
                engine.write(batch).unwrap();
                // Enough syncs for fjall to merge its files. sled's sync the whole file system, which takes long.
                if sync && kind == EngineKind::Fjall {
                    engine.sync().unwrap();
                }
                for number in 0..600 {
                    prop_assert_eq!(engine.get(&key(number)).unwrap(), BTreeMap::get(&model, &key(number)).cloned());
                }
            }
            prop_assert_eq!(all(&*engine), all(&model));
            for (view, then) in frozen {
                prop_assert_eq!(view.get(&key(7)).unwrap(), View::get(&then, &key(7)).unwrap());
                prop_assert_eq!(all(&*view), all(&then));
            }
        }
    }
}

#[test]
fn a_scan_never_sees_half_of_a_batch_and_a_get_never_goes_back() {
    for kind in KINDS {
        let dir = tempfile::tempdir().unwrap();
        let engine = kind.open(dir.path()).unwrap();
        let write = |round: u8| engine.write((0..300).map(|n| (key(n), Some(vec![round].into()))).collect()).unwrap();
        write(0);
        std::thread::scope(|threads| {
            let writer = threads.spawn(|| (1..40).for_each(write));
            if kind == EngineKind::Fjall {
                threads.spawn(|| (0..20).for_each(|_| engine.sync().unwrap()));
            }
            let mut latest = Bytes::new();
            while !writer.is_finished() {
                let rows = all(&*engine);
                assert!(rows.len() == 300 && rows.iter().all(|(_, value)| *value == rows[0].1), "{kind}");
                let value = engine.get(&key(1)).unwrap().unwrap();
                assert!(value >= std::mem::replace(&mut latest, value.clone()), "{kind}");
            }
        });
    }
}

#[test]
fn a_reopened_fjall_holds_what_was_synced_however_its_files_were_merged() {
    let (dir, mut model) = (tempfile::tempdir().unwrap(), BTreeMap::new());
    for life in 0..4u8 {
        let engine = EngineKind::Fjall.open(dir.path()).unwrap();
        assert_eq!(all(&*engine), all(&model));
        for round in 0..11u8 {
            let (kept, gone, value) =
                (key(round.into()), key(u16::from(round + life) % 7), Bytes::from(vec![life, round]));
            let batch = [(gone.clone(), None), (kept.clone(), Some(value.clone())), (key(99), Some(value.clone()))];
            engine.write(batch.into()).unwrap();
            engine.sync().unwrap();
            model.remove(&gone);
            model.extend([(kept, value.clone()), (key(99), value)]);
        }
    }
}
