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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 6, ..Default::default() })]

    #[test]
    fn an_engine_acts_as_a_map_whose_frozen_views_never_change(batches in vec(batch(), 1..6)) {
        for kind in KINDS {
            let dir = tempfile::tempdir().unwrap();
            let (engine, mut model, mut frozen) = (kind.open(dir.path()).unwrap(), BTreeMap::new(), Vec::new());
            for batch in batches.clone() {
                frozen.push((engine.freeze(), model.clone()));
                model.extend(batch.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
                model.retain(|key, _| batch.get(key) != Some(&None));
                engine.write(batch).unwrap();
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
