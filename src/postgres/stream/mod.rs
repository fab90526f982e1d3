//! One run of a capture: from the replication connection to the output.
//!
//! pgoutput sends whole transactions in commit order, so the reader follows the dictionary itself and gives each row
//! its layout. Preparers format the rows, and the builder only hands them on. Two more threads keep the connection
//! alive and watch over what the stream relies on.

mod batch;
mod builder;
mod ddl;
mod decoder;
mod effects;
mod event;
mod feedback;
mod reader;
#[cfg(any(test, fuzzing))]
pub mod replay;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    thread,
};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use serde::{Deserialize, Serialize};

pub use self::batch::POSITION_WIDTH;
use self::{
    batch::RowPreparer, builder::StreamBuilder, decoder::Decoder, feedback::Feedback, reader::StreamReader,
    watch::Watch,
};
use super::{
    charset::Charset,
    failover,
    publication::Publications,
    retention::Sightings,
    schema::{self, LANES},
    server::{Server, log_end},
    setup,
    slot::{self, Slot},
    stored::{self, Stored},
};
use crate::{
    error::{IoContext, Reason, Result},
    lcr::Scn,
    pgclient::connection::{Connection, Mode, spell_lsn},
    pipeline::{Output, Run, Supervisor, run_stages},
};

/// A checkpoint's state.
#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    /// Every commit below this LSN has been dealt with.
    resume: Scn,
    memory: Memory,
}

/// What the decoder has to remember from one transaction to the next, beside the dictionary.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Memory {
    /// Tables changed by a transaction that the rules left out. Their definitions go before their next rows.
    undefined: BTreeSet<u32>,
    /// Relations without a key of which subscribers have been told.
    known_keyless: BTreeSet<u32>,
    /// The latest query strings with several statements, each with the number of the next one.
    scripts: VecDeque<(String, usize)>,
    /// Relations whose rows are left out until they have settled, each with whether subscribers need a notice then.
    #[serde(default)]
    settling: BTreeMap<u32, bool>,
}

pub fn run(
    (server, stored, publications, sightings): (&Server, &Stored, &Publications, &Sightings),
    run: &Run,
    output: &mut Output,
    supervisor: &mut dyn Supervisor,
) -> Result<()> {
    let origin = stored.origin(&run.capture_id)?;
    let mut bookmark = match &run.checkpoint {
        Some(state) => stored::decode(state)?,
        None => Bookmark { resume: origin.lsn, ..Default::default() },
    };
    failover::follow(server, stored, &run.capture_id, bookmark.resume.max(output.delivered_scn() + 1))?;
    let mut observer = server.connect(Mode::Sql)?;
    let charset = Arc::new(Charset::of(&mut observer)?);
    bookmark.resume = resume_point(&mut observer, run, bookmark.resume)?;
    let mut watch = Watch::new(run, publications, sightings);
    watch.look(&mut observer)?;
    schema::upgrade(&mut observer)?;
    watch.reads_pool = setup::pool_since(&mut observer, &run.capture_id)?.is_some_and(|since| since <= bookmark.resume);

    let mut connection = server.connect(Mode::Replication)?;
    if Slot::read(&mut observer, &run.capture_id)?.lacks_failover {
        slot::enable_failover(&mut connection, &run.capture_id)?;
    }
    // The walsender has to notice a dead connection too, or it would keep the slot from the next one. It has nothing
    // better to do than to wait for a lock.
    connection.query(&format!(
        "SET client_encoding = {}; SET lock_timeout = 0; SELECT set_config(name, '60s', false) FROM pg_settings \
         WHERE name = 'wal_sender_timeout' AND setting::int NOT BETWEEN 1 AND 60000",
        escape_literal(&charset.name)
    ))?;
    connection.query(&format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {}, messages 'true')",
        escape_identifier(&slot::name(&run.capture_id)),
        spell_lsn(bookmark.resume),
        escape_literal(&setup::publication_names(&run.capture_id, if watch.reads_pool { LANES } else { 0 })),
    ))?;
    if watch.reads_pool {
        observer.query(&format!("SELECT tailrace.open_pool({})", escape_literal(&run.capture_id)))?;
    }
    watch.stream_waits_for = connection.waiting_for();
    watch.watch_waits_for = observer.waiting_for();
    // Again, now that nobody else can move the slot. The server would start at the slot without a word.
    resume_point(&mut observer, run, bookmark.resume)?;

    let dictionary = stored.as_of(bookmark.resume.saturating_sub(1))?;
    let feedback = Arc::new(Feedback::new(Arc::clone(&connection.link), bookmark.resume));
    let decoder = Decoder::new(server, run, origin.events_table, Arc::clone(&charset), dictionary.clone(), &bookmark);
    let reader = StreamReader::new(connection, decoder, &feedback, &watch);
    let mut builder = StreamBuilder::new(bookmark, dictionary, Arc::clone(&feedback), &watch);
    let observer_link = Arc::clone(&observer.link);
    thread::scope(|scope| {
        let named = |name: &str| thread::Builder::new().name(name.to_owned());
        let outcome = named("feedback")
            .spawn_scoped(scope, || feedback.keep_sending())
            .and_then(|_| named("watch").spawn_scoped(scope, || watch.keep_looking(observer, &feedback)))
            .doing(|| "start a thread")
            .and_then(|_| {
                let preparer = RowPreparer::new(charset);
                run_stages(run.parallelism, reader, preparer, &mut builder, output, supervisor, &run.stop)
            });
        feedback.end();
        watch.end();
        observer_link.shut_down();
        outcome
    })
}

/// Where to read from, if the slot still has all that comes after `resume` and is wanted.
fn resume_point(connection: &mut Connection, run: &Run, resume: Scn) -> Result<Scn> {
    let (confirmed, end) = (Slot::read(connection, &run.capture_id)?.confirmed, log_end(connection)?);
    if confirmed > resume.max(run.start_scn) {
        let (slot, at, ours) = (slot::name(&run.capture_id), spell_lsn(confirmed), spell_lsn(resume));
        let cause = format!("replication slot {slot} is at {at} (SCN {confirmed}), ahead of the capture at {ours}");
        return Err(slot::log_lost(Reason::SlotAhead, cause));
    }
    if end < resume {
        let (end, ours) = (spell_lsn(end), spell_lsn(resume));
        let cause =
            format!("the server's log ends at {end}, before the capture at {ours}: it was put back to a backup");
        return Err(slot::log_lost(Reason::LogRewound, cause));
    }
    Ok(resume.max(confirmed))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_checkpoint_of_format_1_is_still_read() {
        crate::store::released::assert_still_read::<super::Bookmark>(serde_json::json!({
            "resume": 9, "memory": {"undefined": [1], "known_keyless": [2], "scripts": [["s", 3]]},
        }));
    }
}
