//! `tailrace subscribe`.

use std::{
    io::{self, Write},
    time::Duration,
};

use prost::Message;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    connect::ClientArgs,
    print::{aside, output_error},
    spec::values::{Interval, Size},
};
use crate::{
    client::{Connection, CopyFrame, Frame, Subscription},
    error::{Error, IoContext, Result},
    lcr::{field::RUN_LCR, json, wire},
    proto::{Commit, CopyCompletion, CopyTablesRequest, Lcr, SubscribeRequest, lcr::Kind},
};

/// With `--idle-exit`, an outage this long is a failure: it must not pass for an idle stream.
pub(super) const LONGEST_OUTAGE: Duration = Duration::from_secs(60);
/// How long a command has to finish after a signal. It may be stuck writing to a pipe that nobody reads.
const GRACE: Duration = Duration::from_secs(5);

/// Print a capture's LCRs, one a line, in protobuf's standard JSON
#[derive(clap::Args)]
#[command(after_help = "Example:\n  tailrace subscribe orders --subscriber audit --idle-exit 2s > changes.jsonl")]
pub struct Args {
    /// The capture
    capture: String,
    /// Who is reading. A new name is created, and holds the queue until it acknowledges or is dropped
    #[arg(long, value_name = "WHO")]
    subscriber: String,
    /// Start after this position [default: after the subscriber's acknowledged one]
    #[arg(long, value_name = "POSITION", conflicts_with = "copy")]
    after: Option<String>,
    /// Exit once the queue is drained and no LCR has come for this long, such as 2s or 500ms
    #[arg(long, value_name = "DURATION")]
    idle_exit: Option<Interval>,
    /// Acknowledge nothing, so that the same LCRs can be read again
    #[arg(long)]
    no_ack: bool,
    /// First print the captured tables as they are now, then the changes since. An Oracle source needs a connection
    #[arg(long)]
    copy: bool,
    /// Print each table's definition before its first row, wherever the stream begins
    #[arg(long)]
    with_definitions: bool,
    /// Print a row whole, and not in pieces, if its large values come to at most this size, such as 16MiB
    #[arg(long, value_name = "SIZE")]
    join_values: Option<Size>,
    #[command(flatten)]
    client: ClientArgs,
}

pub fn run(args: Args) -> Result<()> {
    let connection = args.client.connection()?;
    until_signalled(async |stop| {
        let mut printer = Printer::default();
        let mut request = SubscribeRequest {
            capture: args.capture.clone(),
            subscriber: args.subscriber.clone(),
            after_position: args.after.as_deref().unwrap_or_default().trim().to_owned(),
            create_subscriber: true,
            with_definitions: args.with_definitions,
            max_joined_bytes: args.join_values.as_ref().map_or(0, |size| size.0),
            ..Default::default()
        };
        if args.copy {
            let copied = stop.run_until_cancelled(print_copy(&connection, &args, &mut printer)).await;
            let CopyCompletion { instantiations, epoch, capture_id, .. } = copied.ok_or_else(Error::stopped)??;
            request = SubscribeRequest { instantiations, epoch, capture_id, ..request };
        }
        let Some(subscription) = stop.run_until_cancelled(connection.subscribe(request)).await else { return Ok(()) };
        let mut subscription = subscription?;
        match stop.run_until_cancelled(print_stream(&mut subscription, &args, &mut printer)).await {
            None | Some(Ok(())) => Ok(subscription.close().await?),
            Some(Err(error)) => {
                let _ = tokio::time::timeout(GRACE, subscription.close()).await;
                Err(error)
            }
        }
    })
}

async fn print_copy(connection: &Connection, args: &Args, printer: &mut Printer) -> Result<CopyCompletion> {
    let request = CopyTablesRequest {
        capture: args.capture.clone(),
        subscriber: args.subscriber.clone(),
        create_subscriber: true,
        client_keeps_instantiations: args.no_ack,
        max_joined_bytes: args.join_values.as_ref().map_or(0, |size| size.0),
        ..Default::default()
    };
    let mut copy = connection.copy_tables(request).await?;
    loop {
        match copy.next_frame().await? {
            CopyFrame::Lcrs(run) => printer.print(&run)?,
            CopyFrame::Complete(completion) => {
                // Whoever reads the lines needs to tell a whole copy from an interrupted one too.
                let commit_scn = completion.scn;
                let kind = Some(Kind::Commit(Commit {}));
                let commit = Lcr { commit_scn, scn: commit_scn, initial_copy: true, kind, ..Default::default() };
                let mut run = Vec::new();
                wire::put_bytes(&mut run, RUN_LCR, &commit.encode_to_vec());
                return printer.print(&run).map(|()| completion);
            }
        }
    }
}

async fn print_stream(subscription: &mut Subscription, args: &Args, printer: &mut Printer) -> Result<()> {
    let mut active = Instant::now();
    let mut drained = false;
    let mut lost = None::<Instant>;
    loop {
        let deadline = args.idle_exit.filter(|_| drained).and_then(|idle| active.checked_add(idle.0));
        let frame = match deadline {
            Some(deadline) => match timeout_at(deadline, subscription.next_frame()).await {
                Ok(frame) => frame,
                Err(_) => return Ok(()),
            },
            None => subscription.next_frame().await,
        };
        let finished = match frame? {
            Frame::Lcrs { run, closed } => {
                printer.print(&run)?;
                (active, drained) = (Instant::now(), false);
                closed
            }
            Frame::Heartbeat(heartbeat) => {
                if lost.take().is_some() {
                    aside("connected again");
                    active = Instant::now();
                }
                drained = heartbeat.end_of_queue && heartbeat.abort_reason.is_empty();
                // With --after, the position may be only an echo of that, which acknowledges nothing.
                (heartbeat.end_of_queue && args.after.is_none()).then_some(heartbeat.position)
            }
            Frame::Disconnected(error) => {
                drained = false;
                match lost {
                    Some(since) if args.idle_exit.is_some() && since.elapsed() > LONGEST_OUTAGE => Err(error)?,
                    Some(_) => {}
                    None => {
                        aside(format_args!("warning: trying again: {error}"));
                        lost = Some(Instant::now());
                    }
                }
                None
            }
        };
        if let Some(position) = finished.filter(|_| !args.no_ack) {
            subscription.acknowledge(&position);
        }
    }
}

#[derive(Default)]
struct Printer(Vec<u8>);

impl Printer {
    /// The lines have left the process when this returns.
    fn print(&mut self, run: &[u8]) -> Result<()> {
        self.0.clear();
        json::write_lines(run, &mut self.0)?;
        let mut out = io::stdout().lock();
        out.write_all(&self.0).and_then(|()| out.flush()).map_err(output_error)
    }
}

/// Runs a subscriber on this thread and the network on another, and cancels its token at SIGINT or SIGTERM.
pub(super) fn until_signalled(work: impl AsyncFnOnce(CancellationToken) -> Result<()>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    runtime.doing(|| "start the runtime")?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt()).doing(|| "listen for SIGINT")?;
        let mut terminate = signal(SignalKind::terminate()).doing(|| "listen for SIGTERM")?;
        let stop = CancellationToken::new();
        let signalled = stop.clone();
        tokio::spawn(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            signalled.cancel();
            tokio::time::sleep(GRACE).await;
            aside("error: stopped before the last acknowledgement was confirmed");
            std::process::exit(1);
        });
        work(stop).await
    })
}
