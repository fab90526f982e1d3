//! The engine's promise of exactly once, with a destination that has nothing of PostgreSQL or Kafka.

mod memory;
mod stage;

use std::{cell::RefCell, time::Duration};

use tokio_util::sync::CancellationToken;

use self::{
    memory::{Contents, Memory},
    stage::Stage,
};
use super::Options;
use crate::{
    client::Connection,
    error::Result,
    proto::{self, CommandType, RowLcr, TableDefinition, lcr::Kind},
};

fn row(number: usize) -> Kind {
    Kind::Row(RowLcr { command_type: CommandType::Insert.into(), row_id: number.to_string(), ..Default::default() })
}

fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}

/// Sixty transactions of three rows each.
fn stage() -> Stage {
    let stage = Stage::start();
    for first in (0..180).step_by(3) {
        stage.commit((first..first + 3).map(row));
    }
    stage
}

async fn replicate(
    stage: &Stage,
    committed: &RefCell<Contents>,
    breaks: &dyn Fn() -> bool,
    refused_row: &str,
) -> Result<()> {
    let options = Options {
        connection: Connection::new([&stage.endpoint])?,
        capture: "play".into(),
        subscriber: "memory".into(),
        idle_exit: Some(Duration::ZERO),
        longest_outage: None,
        copy: true,
        jobs: 1,
        copy_progress: Default::default(),
        instantiations: Vec::new(),
        recopy: Vec::new(),
        start_over: false,
        skipped_positions: Vec::new(),
        skipped_transactions: Vec::new(),
        ignored_notices: Vec::new(),
        reporter: Default::default(),
    };
    let open = async |_| {
        let pending = committed.borrow().clone();
        let position = pending.checkpoint.clone().unwrap_or_default().position;
        assert!(stage.script().acknowledged.iter().all(|acknowledged| *acknowledged <= position));
        Ok(Memory { committed, pending, breaks, refused_row })
    };
    super::run(&options, open, &CancellationToken::new()).await
}

#[tokio::test]
async fn each_row_arrives_once_wherever_either_side_fails() {
    for seed in 0..6 {
        let stage = stage();
        stage.script().cut_after = Some(50);
        if seed % 2 == 1 {
            // The copy holds the first ten transactions.
            let copy = [Kind::Table(TableDefinition::default())].into_iter().chain((0..30).map(row));
            stage.script().copy = Some((copy.collect(), 10));
        }
        let random = RefCell::new(fastrand::Rng::with_seed(seed));
        let committed = RefCell::default();
        replicate(&stage, &committed, &|| random.borrow_mut().u32(..60) == 0, "").await.unwrap();
        assert_eq!(committed.borrow().rows, numbers(180), "seed {seed}");
        assert_eq!(stage.script().acknowledged.last().unwrap(), "000240");
    }
}

#[tokio::test]
async fn a_failure_that_shows_only_at_the_commit_leaves_exactly_the_transactions_before_it() {
    for refused in [0, 1, 29, 30, 100, 179] {
        let committed = RefCell::default();
        let error = replicate(&stage(), &committed, &|| false, &refused.to_string()).await.unwrap_err();
        assert_eq!(error.cause(), "refused on purpose");
        assert_eq!(committed.borrow().rows, numbers(refused / 3 * 3));
    }
}
