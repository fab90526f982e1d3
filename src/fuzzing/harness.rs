//! What a source needs around it to run with no capture.

use std::sync::Arc;

use prost::Message;

use crate::{
    error::Result,
    lcr::json,
    pipeline::{Budget, Chunk, Output, Progress, RuleHistory, Run, Sink, Supervisor, Tolerance},
    proto::SubscribeResponse,
    rules::Rules,
};

/// So small that the larger transactions of the seeds spill.
const BUDGET_BYTES: usize = 128 << 10;

pub fn run(rules: Rules, skip_unsupported: bool) -> Run {
    Run {
        capture_id: "fuzz".into(),
        parallelism: 1,
        start_scn: 0,
        checkpoint: None,
        rules: Arc::new(RuleHistory::fixed(rules)),
        tolerance: Tolerance { skip_unsupported, ..Tolerance::default() },
        budget: Arc::new(Budget::new(BUDGET_BYTES, std::env::temp_dir())),
        stop: Arc::default(),
    }
}

/// Whatever went in, a subscriber must be able to decode what comes out, and its positions must rise.
#[derive(Default)]
pub struct Subscriber {
    last_position: String,
}

impl Sink for Subscriber {
    fn write(&mut self, chunk: &mut Chunk) -> Result<()> {
        for lcr in SubscribeResponse::decode(chunk.run.as_slice()).unwrap().lcrs {
            assert!(lcr.position > self.last_position, "{} follows {}", lcr.position, self.last_position);
            self.last_position = lcr.position;
        }
        assert!(json::write_lines(&chunk.run, &mut Vec::new()).is_ok(), "an LCR cannot be printed");
        Ok(())
    }

    fn discard_unsealed(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Asks for what a capture asks for between batches.
pub struct Checkpointer;

impl Supervisor for Checkpointer {
    fn between_batches(&mut self, progress: &mut dyn Progress, _: &mut Output) -> Result<()> {
        progress.report();
        progress.checkpoint();
        Ok(())
    }
}
