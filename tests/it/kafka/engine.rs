//! The engine's scripted streams, into Kafka.

use super::envelope::Play;
use crate::{
    apply::{engine::Replica, script::Stage},
    support::Outcome,
};

impl Replica for Play {
    fn new(name: &'static str) -> Self {
        Self::new(name)
    }

    fn stage(&self) -> &Stage {
        &self.stage
    }

    fn catch_up(&self, flags: &[&str]) -> Outcome {
        self.publish(flags)
    }

    fn ids(&self) -> Vec<u32> {
        use base64::Engine;

        // A NUMBER without a precision is a big-endian integer in base 64, and these have one byte.
        let id = |change: &serde_json::Value| {
            let bytes = base64::prelude::BASE64_STANDARD.decode(change[0]["ID"]["value"].as_str().unwrap());
            u32::from(bytes.unwrap()[0])
        };
        self.changes().iter().map(id).collect()
    }
}

crate::engine_tests!(Play);
