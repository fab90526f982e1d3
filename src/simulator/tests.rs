//! Redo that no flag asks for, read back through the pipeline.

use std::{path::Path, sync::mpsc};

use prost::Message;

use super::{
    database::Database,
    domain::Domain,
    options::{Options, Settings},
    schema::table,
    table::Table,
    value::Value,
};
use crate::{
    error::Result,
    fuzzing::harness,
    oracle::{dictionary::Snapshot, mining::Mining},
    pipeline::{Chunk, Run, Sink, Window},
    proto::{Lcr, SubscribeResponse, lcr::Kind},
    rules::Rules,
};

impl Sink for mpsc::Sender<Vec<Lcr>> {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        self.send(SubscribeResponse::decode(chunk.run.as_slice()).unwrap().lcrs).unwrap();
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        panic!("a transaction was left unfinished");
    }
}

fn mine(directory: &Path, start_scn: u64) -> Vec<Lcr> {
    let snapshot = Snapshot::parse(&std::fs::read(directory.join(super::SNAPSHOT_FILE)).unwrap(), "").unwrap();
    let mining = Mining::new(snapshot, vec![directory.join("redo")], true).unwrap();
    let (sink, received) = mpsc::channel::<Vec<Lcr>>();
    let run = Run { start_scn, ..harness::run(Rules::everything(), false) };
    let window = Window { start_scn, ..Window::default() };
    mining.run(&run, false, (Box::new(sink), window), &mut harness::Checkpointer).unwrap();
    received.try_iter().flatten().collect()
}

#[test]
fn a_moved_row_has_no_new_lob_wherever_its_locator_is_cut_and_the_capture_starts() {
    const PIECE_BYTES: usize = 700;
    let directory = tempfile::tempdir().unwrap();
    let settings = Settings::resolve(&Options { no_truth: true, ..Options::default() }).unwrap();
    let mut database = Database::create(directory.path(), settings, false).unwrap();
    let columns = [("ID", Domain::Key, 0), ("SCAN", Domain::Blob, 1), ("PAD", Domain::Text(2000), 1)];
    let table = database.identify(Table { piece_room: Some(PIECE_BYTES), ..table("D", &columns) });
    database.write_snapshot(std::slice::from_ref(&table)).unwrap();

    let mut rows = Vec::new();
    // The LOB's id is bytes 10 to 19 of its locator.
    for cut in 9..=21 {
        let mut transaction = database.begin();
        let (id, content) = (database.new_lob_id(), database.content_for(&table.columns[1], 8 * table.lob_page()));
        let locator = database.write_pages(&mut transaction, &table, 1, id, &content).unwrap().value(content);
        let pad = "x".repeat(PIECE_BYTES - 6 - (locator.stored().len() - cut));
        let values = vec![Value::integer(cut as u64), locator, Value::text(&pad, database.settings.charset)];
        let row = database.insert(&mut transaction, &table, values).unwrap();
        assert_eq!((row.pieces[1].first, row.pieces[1].start), (1, cut));
        database.commit(transaction).unwrap();
        rows.push(row);
    }
    database.flush_all(true).unwrap();
    let after_inserts = database.scn();
    let mut transaction = database.begin();
    for row in &rows {
        let mut values = row.values.clone();
        values[0] = Value::integer(99);
        database.log_rewrite(&mut transaction, &table, row, values, true).unwrap();
    }
    database.commit(transaction).unwrap();
    database.switch_logs().unwrap();

    let has_lob = |lcr: &Lcr| match &lcr.kind {
        Some(Kind::Row(row)) => Some(row.new_values.iter().any(|column| column.name == "SCAN")),
        _ => None,
    };
    let (all, moves) = (mine(directory.path(), 0), mine(directory.path(), after_inserts));
    assert_eq!(Vec::from_iter(all.iter().filter_map(has_lob)), [[true; 13], [false; 13]].concat());
    assert_eq!(Vec::from_iter(moves.iter().filter_map(has_lob)), [false; 13]);
    assert!(all.ends_with(&moves));
}
