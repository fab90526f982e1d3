//! The WAL that captures' slots keep on the server.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{server::Server, slot::Slot};
use crate::{error::Result, pgclient::connection::Mode, pipeline::RetainedLog};

const FRESH: Duration = Duration::from_secs(2);

/// What runs have seen of their slots, by capture. It spares a running capture a connection for each measurement.
#[derive(Default)]
pub struct SlotReadings(Mutex<HashMap<String, (Instant, RetainedLog)>>);

impl SlotReadings {
    pub fn note(&self, capture_id: &str, slot: &Slot) {
        self.0.lock().insert(capture_id.to_owned(), (Instant::now(), retained_by(slot)));
    }

    pub fn forget(&self, capture_id: &str) {
        self.0.lock().remove(capture_id);
    }

    pub fn measure(&self, server: &Server, capture_id: &str) -> Result<RetainedLog> {
        let seen = self.0.lock().get(capture_id).cloned();
        if let Some((_, retained)) = seen.filter(|(time, _)| time.elapsed() < FRESH) {
            return Ok(retained);
        }
        // A slot that has outlived a change of timeline keeps WAL like any other.
        let (mut connection, _) = server.connect_on_any_timeline(Mode::Sql)?;
        Ok(retained_by(&Slot::read(&mut connection, capture_id)?))
    }
}

fn retained_by(slot: &Slot) -> RetainedLog {
    RetainedLog { bytes: slot.retained_bytes, warning: slot.warning() }
}
