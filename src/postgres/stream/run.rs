//! Opens the replication stream, and runs the stages and the two threads beside them.

use std::{sync::Arc, thread};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    batch::RowPreparer, builder::StreamBuilder, decoder::Decoder, feedback::Feedback, reader::StreamReader,
    state::CheckpointState, tables::Tables, watch::Watch,
};
use crate::{
    error::{IoContext, Reason, Result},
    lcr::Scn,
    pgclient::connection::{Connection, Mode, spell_lsn},
    pipeline::{Output, Run, Supervisor, run_stages},
    postgres::{
        charset::Charset,
        failover,
        publication::Publications,
        retention::SlotReadings,
        schema::{self, LANES},
        server::{Server, log_end},
        setup,
        slot::{self, Slot},
        stored::{self, Stored},
    },
};

/// What one run of a capture shares with the rest of its source.
pub struct Stream<'a> {
    pub server: &'a Server,
    pub stored: &'a Stored,
    pub publications: &'a Publications,
    pub readings: &'a SlotReadings,
}

impl Stream<'_> {
    pub fn run(&self, run: &Run, output: &mut Output, supervisor: &mut dyn Supervisor) -> Result<()> {
        let capture_id = &run.capture_id;
        let origin = self.stored.origin(capture_id)?;
        let mut state = match &run.checkpoint {
            Some(state) => stored::decode(state)?,
            None => CheckpointState { resume: origin.lsn, ..Default::default() },
        };
        failover::follow(self.server, self.stored, capture_id, state.resume.max(output.delivered_scn() + 1))?;

        let mut observer = self.server.connect(Mode::Sql)?;
        let charset = Arc::new(Charset::of(&mut observer)?);
        state.resume = resume_point(&mut observer, run, state.resume)?;
        let mut watch = Watch::new(run, self.publications, self.readings);
        watch.look(&mut observer)?;
        schema::upgrade(&mut observer)?;
        watch.reads_pool = setup::pool_since(&mut observer, capture_id)?.is_some_and(|since| since <= state.resume);

        let mut connection = self.server.connect(Mode::Replication)?;
        if Slot::read(&mut observer, capture_id)?.lacks_failover {
            slot::enable_failover(&mut connection, capture_id)?;
        }
        let lanes = if watch.reads_pool { LANES } else { 0 };
        start_replication(&mut connection, capture_id, state.resume, lanes, &charset)?;
        if watch.reads_pool {
            observer.query(&format!("SELECT tailrace.open_pool({})", escape_literal(capture_id)))?;
        }
        watch.stream_waits_for = connection.waiting_for();
        watch.watch_waits_for = observer.waiting_for();
        // Again, now that nobody else can move the slot. The server would start at the slot without a word.
        resume_point(&mut observer, run, state.resume)?;

        let dictionary = self.stored.as_of(state.resume.saturating_sub(1))?;
        let feedback = Arc::new(Feedback::new(Arc::clone(&connection.link), state.resume));
        let tables = Tables::new(run, dictionary.clone());
        let decoder = Decoder::new(self.server, tables, origin.events_table, Arc::clone(&charset), &state);
        let reader = StreamReader::new(connection, decoder, &feedback, &watch);
        let mut builder = StreamBuilder::new(state, dictionary, Arc::clone(&feedback), &watch);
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
}

fn start_replication(
    connection: &mut Connection,
    capture_id: &str,
    from: Scn,
    lanes: u32,
    charset: &Charset,
) -> Result<()> {
    // The walsender has to notice a dead connection too, or it would keep the slot from the next one. It has nothing
    // better to do than to wait for a lock.
    connection.query(&format!(
        "SET client_encoding = {}; SET lock_timeout = 0; SELECT set_config(name, '60s', false) FROM pg_settings \
         WHERE name = 'wal_sender_timeout' AND setting::int NOT BETWEEN 1 AND 60000",
        escape_literal(&charset.name)
    ))?;
    connection.query(&format!(
        "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {}, messages 'true')",
        escape_identifier(&slot::name(capture_id)),
        spell_lsn(from),
        escape_literal(&setup::publication_names(capture_id, lanes)),
    ))?;
    Ok(())
}

/// Where to read from, if the slot still has all that comes after `resume` and is wanted.
fn resume_point(connection: &mut Connection, run: &Run, resume: Scn) -> Result<Scn> {
    let confirmed = Slot::read(connection, &run.capture_id)?.confirmed;
    let end = log_end(connection)?;
    let ours = spell_lsn(resume);
    if confirmed > resume.max(run.start_scn) {
        let slot = slot::name(&run.capture_id);
        let at = spell_lsn(confirmed);
        let cause = format!("replication slot {slot} is at {at} (SCN {confirmed}), ahead of the capture at {ours}");
        return Err(slot::log_lost(Reason::SlotAhead, cause));
    }
    if end < resume {
        let end = spell_lsn(end);
        let cause =
            format!("the server's log ends at {end}, before the capture at {ours}: it was put back to a backup");
        return Err(slot::log_lost(Reason::LogRewound, cause));
    }
    Ok(resume.max(confirmed))
}
