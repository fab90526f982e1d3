//! Runs given pgoutput messages through the stages, for fuzzing. No server is involved.

use std::{os::unix::net::UnixListener, sync::Arc};

pub use super::batch::POSITION_WIDTH;
use super::{
    batch::{RowPreparer, StreamBatch},
    builder::StreamBuilder,
    decoder::Decoder,
    feedback::Feedback,
    state::CheckpointState,
    tables::Tables,
    watch::Watch,
};
use crate::{
    error::{IoContext, Result},
    pgclient::{
        connection::server_error,
        failure::unavailable,
        link::Link,
        message::{Cursor, frame},
        url::{Address, Url},
    },
    pipeline::{Cut, Output, Reader, Run, Supervisor, run_stages},
    postgres::{
        charset::Charset,
        dictionary::Dictionary,
        publication::Publications,
        retention::SlotReadings,
        server::{Identity, Server},
    },
};

/// So that transactions span batches.
const BATCH_MESSAGES: usize = 3;

thread_local! {
    static LINK: Result<Arc<Link>> = link_to_nobody();
}

/// Each message follows its LSN. The dictionary starts empty.
pub fn run(
    messages: &[&[u8]],
    events_table: u32,
    run: &Run,
    output: &mut Output,
    supervisor: &mut dyn Supervisor,
) -> Result<()> {
    let identity = Identity { system_id: String::new(), timeline: 1, database: String::new() };
    // The password is looked up first, so no connection is ever tried.
    let server = Server::new(url()?, Arc::new(|| Err(unavailable("there is no server"))), identity);
    let charset = Arc::new(Charset::utf8());
    let state = CheckpointState::default();
    let decoder =
        Decoder::new(&server, Tables::new(run, Dictionary::default()), events_table, Arc::clone(&charset), &state);
    let publications = Publications::new(&run.capture_id);
    let readings = SlotReadings::default();
    let watch = Watch::new(run, &publications, &readings);
    let feedback = Feedback::new(LINK.with(Clone::clone)?, 0);
    let mut builder = StreamBuilder::new(state, Dictionary::default(), Arc::new(feedback), &watch);
    let reader = Replay { batches: messages.chunks(BATCH_MESSAGES), decoder };
    run_stages(run.parallelism, reader, RowPreparer::new(charset), &mut builder, output, supervisor, &run.stop)
}

fn url() -> Result<Url> {
    Url::parse("postgres://nobody@nowhere.invalid/nothing")
}

/// The builder needs a link, though it sends nothing itself.
fn link_to_nobody() -> Result<Arc<Link>> {
    let directory = tempfile::tempdir().doing(|| "make a directory")?;
    let _listener = UnixListener::bind(directory.path().join(".s.PGSQL.1")).doing(|| "make a socket")?;
    Link::open(&url()?, &Address { host: directory.path().display().to_string(), port: 1 }, false).map(Arc::new)
}

struct Replay<'a> {
    batches: std::slice::Chunks<'a, &'a [u8]>,
    decoder: Decoder<'a>,
}

impl Reader for Replay<'_> {
    type Batch = StreamBatch;

    fn cut(&mut self) -> Result<Cut<StreamBatch>> {
        let Some(messages) = self.batches.next() else { return Ok(Cut::End) };
        let log = messages.concat();
        let mut end = 0;
        for message in messages {
            // The same bytes also try the parsers that see a message before the decoder does.
            let _ = (frame(message, 0), server_error(Cursor::over(message)));
            let mut content = Cursor::new(&log, end..end + message.len());
            end += message.len();
            self.decoder.decode(content.u64()?, content, &log)?;
        }
        Ok(Cut::Batch(self.decoder.end_batch(log)))
    }
}
