use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, thread};

use super::*;
use crate::error::Reason;

#[test]
fn random_batches_match_a_map_across_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut model: BTreeMap<(&str, Vec<u8>), Vec<u8>> = BTreeMap::new();
    for _ in 0..3 {
        let store = Store::open(dir.path()).unwrap();
        for _ in 0..20 {
            let mut batch = WriteBatch::default();
            for _ in 0..random.usize(1..6) {
                let table = ["a", "ab"][random.usize(..2)];
                let key: Vec<u8> = (0..random.usize(..3)).map(|_| [0, b'b', 255][random.usize(..3)]).collect();
                match random.u8(..8) {
                    0 => {
                        batch.delete_prefix(table, &key);
                        model.retain(|(other, longer), _| *other != table || !longer.starts_with(&key));
                    }
                    1 => {
                        batch.delete(table, &key);
                        model.remove(&(table, key));
                    }
                    _ => {
                        let mut value = vec![0; [0, 1, 4000, 4001, 8000, 150_000][random.usize(..6)]];
                        random.fill(&mut value);
                        batch.put(table, &key, value.clone());
                        model.insert((table, key), value);
                    }
                }
            }
            store.commit(&batch).unwrap();
            let entries = |table| store.scan(table, b"").unwrap().into_iter().map(move |(k, v)| ((table, k), v));
            assert!(entries("a").chain(entries("ab")).collect::<BTreeMap<_, _>>() == model);
        }
    }
    let store = Store::open(dir.path()).unwrap();
    store.commit(WriteBatch::default().delete_prefix("a", b"").delete_prefix("ab", b"")).unwrap();
    assert_eq!(store.0.engine.lock().keys(b"p").unwrap().len(), 0, "parts were left behind");
}

#[test]
fn concurrent_commits_all_land_in_private_files() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("data/store");
    let store = &Store::open(&path).unwrap();
    thread::scope(|scope| {
        for writer in 0..8 {
            scope.spawn(move || {
                (0..10).for_each(|n| store.commit(WriteBatch::default().put("t", [writer, n], [n])).unwrap())
            });
        }
    });
    assert_eq!(store.keys("t", b"").unwrap().len(), 80);
    for path in fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()).chain([path.clone()]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    }
}

#[test]
fn a_store_that_lost_commits_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.commit(WriteBatch::default().put("t", "key", "the first value")).unwrap();
    store.commit(WriteBatch::default().put("t", "key", "the second")).unwrap();
    drop(store);
    let mut log = fs::read(dir.path().join("db")).unwrap();
    let at = log.windows(10).position(|window| window == b"the second").unwrap();
    log[at] ^= 1;
    fs::write(dir.path().join("db"), log).unwrap();
    assert_eq!(Store::open(dir.path()).err().unwrap().reason(), Reason::StoreDamaged);
}

#[test]
fn a_later_format_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open(dir.path()).unwrap();
    store.0.engine.lock().apply(vec![(FORMAT_KEY.to_vec(), Some(b"2".to_vec()))]).unwrap();
    drop(store);
    assert_eq!(Store::open(dir.path()).err().unwrap().reason(), Reason::FormatUnsupported);
}

#[test]
fn a_batch_of_several_slices_is_there_whole_or_not_at_all() {
    let dir = tempfile::tempdir().unwrap();
    let key = |number: usize| (number as u32).to_be_bytes().to_vec();
    let contents = |engine: &mut engine::Sled| -> Vec<Write> {
        let keys = engine.keys(b"").unwrap().into_iter().filter(|key| key != b"commits");
        keys.map(|key| (key.clone(), engine.get(&key).unwrap())).collect()
    };
    let count = 3 * undo::SLICE_WRITES;
    let length = |number: usize| if number.is_multiple_of(100) { 3000 } else { number % 50 };
    let old: Vec<Write> = (0..count).step_by(2).map(|number| (key(number), Some(vec![1; length(number)]))).collect();
    let mut new: Vec<Write> = (0..count).map(|number| (key(number), (number % 3 > 0).then(|| vec![2; 9]))).collect();
    let mut engine = engine::Sled::open(dir.path()).unwrap();
    engine.apply(old.clone()).unwrap();

    for written in 1..=2 {
        let mut slices = undo::Slices::new(new.clone());
        for _ in 0..written {
            let slice = slices.next(|key| engine.get(key)).unwrap().unwrap();
            engine.write(slice).unwrap();
        }
        assert!(contents(&mut engine) != old);
        drop(engine);
        engine = engine::Sled::open(dir.path()).unwrap();
        assert!(contents(&mut engine) == old, "after {written} slices");
    }
    engine.apply(new.clone()).unwrap();
    drop(engine);
    new.retain(|(_, value)| value.is_some());
    assert!(contents(&mut engine::Sled::open(dir.path()).unwrap()) == new);
}
