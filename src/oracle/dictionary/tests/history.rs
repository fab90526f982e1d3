use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use parking_lot::Mutex;

use super::{columns, database::Database};
use crate::{
    error::{Error, Reason, Result},
    lcr::Scn,
    oracle::dictionary::{History, Later, history::MIN_DELTAS_TO_FOLD, sys::Sys},
    pipeline::{SourceState, StateWrite},
};

#[derive(Default)]
pub struct Memory {
    values: Mutex<BTreeMap<Vec<u8>, Vec<u8>>>,
    failing: AtomicBool,
}

impl SourceState for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.values.lock().get(key).cloned())
    }

    fn keys(&self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(self.values.lock().keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }

    fn write(&self, writes: Vec<StateWrite>) -> Result<()> {
        if self.failing.load(Ordering::Relaxed) {
            return Err(Error::internal("the write failed"));
        }
        let mut values = self.values.lock();
        for (key, value) in writes {
            match value {
                Some(value) => values.insert(key, value),
                None => values.remove(&key),
            };
        }
        Ok(())
    }
}

fn start() -> (Database, Arc<Memory>, History) {
    let (db, state) = (Database::new(), Arc::new(Memory::default()));
    let history = History::create(state.clone(), db.spool().as_bytes(), "").unwrap();
    (db, state, history)
}

/// Adds a column to T, ten SCNs on, and returns what a capture would store.
fn widen(db: &mut Database) -> Vec<StateWrite> {
    let number = db.table(1000).columns.len() as u16 + 1;
    let changes = db.column(1000, number, &format!("C{number}"), "").try_commit().unwrap();
    vec![History::record(format!("key{number}").as_bytes(), db.scn, db.last_delta.as_ref().unwrap(), &changes)]
}

fn width(history: &History, scn: Scn) -> usize {
    history.as_of(scn).unwrap().user_table(1000).unwrap().columns.len()
}

fn after(history: &History, scn: Scn) -> Vec<String> {
    let tell = |later| match later {
        Later::Delta(key, scn, _) => format!("{}@{scn}", String::from_utf8(key).unwrap()),
        Later::Snapshot(snapshot) => format!("snapshot@{}", snapshot.facts.scn),
    };
    history.after(scn).unwrap().into_iter().map(tell).collect()
}

#[test]
fn each_scn_has_its_version_also_after_a_restart() {
    let (mut db, state, history) = start();
    assert_eq!(width(&history, Scn::MAX), 3);
    for writes in [widen(&mut db), widen(&mut db)] {
        state.write(writes.clone()).and_then(|()| state.write(writes)).unwrap();
    }
    for history in [history, History::open(state.clone(), "").unwrap()] {
        assert_eq!([Scn::MAX, 0, 109, 110, 120, 119].map(|scn| width(&history, scn)), [5, 3, 3, 4, 5, 4]);
        assert_eq!(after(&history, 0), ["key4@110", "key5@120"]);
        assert_eq!(after(&history, 110), ["key5@120"]);
        let [one, other] = [100, 105].map(|scn| history.as_of(scn).unwrap().user_table(1000).unwrap().clone());
        assert!(Arc::ptr_eq(&one, &other));
        let versions = history.versions().unwrap();
        assert_eq!(
            versions.iter().map(|it| (it.scn, it.snapshot)).collect::<Vec<_>>(),
            [(100, true), (110, false), (120, false)]
        );
        assert_eq!(versions[1].changed_tables, ["APP.T"]);
    }
}

#[test]
fn a_fresh_snapshot_takes_over_above_its_scn() {
    let (mut db, state, history) = start();
    let first = db.spool();
    widen(&mut db);
    state.write(widen(&mut db)).unwrap();
    let fresh = db.spool();
    state.write(widen(&mut db)).unwrap();
    assert_eq!([(); 2].map(|()| history.add_snapshot(fresh.as_bytes()).unwrap()), [120; 2]);
    assert_eq!(after(&history, 100), ["key5@120", "snapshot@120", "key6@130"]);
    assert_eq!([110, 120, 130].map(|scn| width(&history, scn)), [3, 5, 6]);
    assert_eq!([0, 119, 120].map(|scn| history.facts(scn).scn), [100, 100, 120]);

    let refusal = |file: String| history.add_snapshot(file.as_bytes()).unwrap_err().reason();
    assert_eq!(refusal(first.replace("SCN|100", "SCN|99").replace("END|100", "END|99")), Reason::SnapshotTooOld);
    for (fact, other) in [("DBID|4", "DBID|3"), ("PDB1", "PDB2"), ("RESETLOGS_ID|7", "RESETLOGS_ID|8")] {
        assert_eq!(refusal(db.spool().replace(fact, other)), Reason::WrongDatabase);
    }

    history.prune(125).unwrap();
    assert_eq!((history.first_scn(), history.facts(0).oldest_open_scn), (120, Some(90)));
    assert_eq!(state.keys(b"").unwrap().len(), 3);
}

#[test]
fn a_fresh_snapshot_keeps_the_ids_of_columns() {
    let (mut db, state, history) = start();
    db.delete(Sys::Col, "OBJ#=1000 NAME=V").update(Sys::Col, "OBJ#=1000 NAME=W", "COL#=2 SEGCOL#=2 INTCOL#=2");
    db.column(1000, 3, "X", "").commit();
    history.add_snapshot(db.spool().as_bytes()).unwrap();
    for history in [history, History::open(state, "").unwrap()] {
        assert_eq!(columns(history.as_of(db.scn).unwrap().user_table(1000).unwrap()), "ID:1 W:3 X:4");
    }
}

#[test]
fn pruning_folds_enough_versions_or_changes_nothing() {
    let (mut db, state, history) = start();
    for _ in 0..MIN_DELTAS_TO_FOLD + 2 {
        state.write(widen(&mut db)).unwrap();
    }
    history.prune(150).unwrap();
    state.failing.store(true, Ordering::Relaxed);
    history.prune(db.scn).unwrap_err();
    assert_eq!((history.first_scn(), width(&history, 110)), (100, 4));

    state.failing.store(false, Ordering::Relaxed);
    history.prune(db.scn - 15).unwrap();
    assert_eq!(state.keys(b"").unwrap().len(), 4);
    for history in [history, History::open(state.clone(), "").unwrap()] {
        let facts = history.facts(0);
        assert_eq!((history.first_scn(), facts.scn, facts.oldest_open_scn), (db.scn - 20, db.scn - 20, None));
        assert_eq!([0, db.scn].map(|scn| width(&history, scn) - MIN_DELTAS_TO_FOLD), [3, 5]);
        assert_eq!(after(&history, 0).len(), 2);
    }
}

#[test]
fn damage_to_anything_stored_is_found() {
    let (mut db, state, _) = start();
    state.write(widen(&mut db)).unwrap();
    for key in state.keys(b"").unwrap() {
        let flip = || state.values.lock().get_mut(&key).unwrap()[12] ^= 1;
        flip();
        let read = History::open(state.clone(), "").and_then(|history| history.as_of(Scn::MAX));
        assert_eq!(read.err().unwrap().reason(), Reason::SourceStateDamaged);
        flip();
    }
}
