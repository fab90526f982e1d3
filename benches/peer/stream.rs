//! Runs `tailrace serve` with one capture, and subscribes to it.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use prost::Message;
use tailrace::{
    client::{Connection, Event},
    proto::{
        StartCaptureRequest, SubscribeRequest, SubscribeResponse, capture_service_client::CaptureServiceClient, column,
        lcr,
    },
};
use tempfile::TempDir;
use tonic::transport::Endpoint;

use crate::{
    OWNER, Result, Workload, check_rows,
    process::{Running, Sample, cpu_seconds, measure, peak_mib},
    program::Tailrace,
    undecoded::{self, FRAME_BYTES, LCRS, ROW, next_field},
};

const CAPTURE: &str = "bench";
const WINDOW: u32 = 8 << 20;
/// Rows that have not come after this long are taken to be lost.
const PATIENCE: Duration = Duration::from_secs(60);
const IDLE_PERIOD: Duration = Duration::from_secs(5);

struct Server {
    // Before `_data`, so that the process is gone when its files are removed.
    process: Running,
    endpoint: String,
    _data: TempDir,
}

impl Server {
    /// Creates a capture of the simulator's output in `dir`, and does not start it.
    fn with_capture(tailrace: &Tailrace, dir: &Path) -> Result<Self> {
        let data = tempfile::tempdir_in(&tailrace.scratch)?;
        let mut serve = tailrace.command();
        serve.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data.path().join("data"));
        let log = data.path().join("log");
        let mut process = Running::spawn(serve.stdout(Stdio::piped()).stderr(fs::File::create(&log)?))?;
        let mut lines = BufReader::new(process.0.stdout.as_mut().ok_or("serve has no output")?).lines();
        let endpoint = lines.find_map(|line| Some(line.ok()?.split_once("listening on ")?.1.to_owned()));
        let endpoint =
            endpoint.ok_or_else(|| format!("serve failed: {}", fs::read_to_string(&log).unwrap_or_default()))?;

        let client = |args: &[&str]| {
            let mut command = tailrace.command();
            command.args(args).args(["--endpoint", &endpoint]).current_dir(dir).stdout(Stdio::null());
            command
        };
        let mut create = client(&["capture", "create", CAPTURE, "--dictionary", "dictionary.json"]);
        create.arg("--archive-dir").arg(dir.join("redo"));
        for online in fs::read_dir(dir.join("online")).into_iter().flatten() {
            create.arg("--online-log").arg(online?.path());
        }
        measure(&mut create)?;
        measure(&mut client(&["rule", "add", CAPTURE, "--schema", OWNER]))?;
        Ok(Self { process, endpoint, _data: data })
    }

    /// Starts the capture and hands over responses until they have held `rows`. Returns the seconds taken.
    fn subscribe(&self, mut rows_in: impl FnMut(&[u8]) -> Result<u64>, rows: u64) -> Result<f64> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let endpoint = Endpoint::from_shared(self.endpoint.clone())?.max_frame_size(FRAME_BYTES);
            let channel =
                endpoint.initial_stream_window_size(WINDOW).initial_connection_window_size(WINDOW).connect().await?;
            let mut stream = undecoded::subscribe(channel.clone(), CAPTURE, "counter").await?;

            let start = Instant::now();
            CaptureServiceClient::new(channel).start_capture(StartCaptureRequest { name: CAPTURE.into() }).await?;
            let (mut seen, mut progress) = (0, start);
            while seen < rows && progress.elapsed() < PATIENCE {
                let response = tokio::time::timeout(PATIENCE, stream.message()).await??;
                let count = rows_in(&response.ok_or("the stream ended")?)?;
                (seen, progress) = (seen + count, if count > 0 { Instant::now() } else { progress });
            }
            check_rows("Tailrace's stream", seen, rows)?;
            Ok(start.elapsed().as_secs_f64())
        })
    }

    /// Starts the capture and has the crate's client decode `rows`. Returns the seconds taken.
    fn decode(&self, rows: u64, owns: bool) -> Result<f64> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let connection = Connection::new([self.endpoint.as_str()])?;
            let request = SubscribeRequest {
                capture: CAPTURE.into(),
                subscriber: "decoder".into(),
                create_subscriber: true,
                ..Default::default()
            };
            let mut subscription = connection.subscribe(request).await?;
            let mut captures = CaptureServiceClient::new(connection.connect().await?);

            let start = Instant::now();
            captures.start_capture(StartCaptureRequest { name: CAPTURE.into() }).await?;
            let mut seen = 0;
            // Heartbeats go on even if rows do not.
            let mut seen_at = (0, start);
            while seen < rows {
                let event = if owns { &subscription.next().await? } else { subscription.next_borrowed().await? };
                match std::hint::black_box(event) {
                    Event::Lcr(lcr) => seen += u64::from(matches!(lcr.kind, Some(lcr::Kind::Row(_)))),
                    _ if seen > seen_at.0 => seen_at = (seen, Instant::now()),
                    _ if seen_at.1.elapsed() > PATIENCE => break,
                    _ => {}
                }
            }
            check_rows("Tailrace's stream", seen, rows)?;
            Ok(start.elapsed().as_secs_f64())
        })
    }
}

#[derive(Clone, Copy)]
pub enum Subscriber {
    Decoding { owns: bool },
    Counting,
}

/// From starting the capture to the last row. CPU time and memory are the server's.
pub fn deliver(tailrace: &Tailrace, workload: &Workload, subscriber: Subscriber) -> Result<Sample> {
    let server = Server::with_capture(tailrace, &workload.dir)?;
    let id = server.process.0.id();
    let before = cpu_seconds(id)?;
    let wall = match subscriber {
        Subscriber::Decoding { owns } => server.decode(workload.rows, owns)?,
        Subscriber::Counting => server.subscribe(|response| Ok(count_rows(response)), workload.rows)?,
    };
    Ok(Sample { wall, cpu: cpu_seconds(id)? - before, peak_mib: peak_mib(id)? })
}

fn count_rows(mut response: &[u8]) -> u64 {
    let mut rows = 0;
    while let Some((LCRS, mut lcr)) = next_field(&mut response) {
        rows += u64::from(std::iter::from_fn(|| next_field(&mut lcr)).any(|(number, _)| number == ROW));
    }
    rows
}

/// Each transaction is one row, which holds the time at which it was made, just before its commit was written.
pub fn delay(tailrace: &Tailrace, rate: u64, rows: u64) -> Result<String> {
    let dir = tempfile::tempdir_in(&tailrace.scratch)?;
    let mut simulate = tailrace.command();
    simulate.args(["simulate", "--no-truth", "--rows-per-transaction", "1", "--open-transactions", "1"]);
    simulate.args(["--rate", &rate.to_string(), "--rows", &rows.to_string(), "--out"]).arg(dir.path());
    let mut simulator = Running::spawn(&mut simulate)?;
    while !fs::read(dir.path().join("dictionary.json")).is_ok_and(|json| json.ends_with(b"\n")) {
        if simulator.0.try_wait()?.is_some_and(|status| !status.success()) {
            return Err("the simulator failed".into());
        }
        thread::sleep(Duration::from_millis(10));
    }

    let server = Server::with_capture(tailrace, dir.path())?;
    let (mut delays, mut times, mut seen) = (Vec::new(), Vec::new(), 0);
    let note_delays = |response: &[u8]| {
        let (now, mut count) = (Timestamp::now(), 0);
        for lcr in SubscribeResponse::decode(response)?.lcrs {
            let Some(lcr::Kind::Row(row)) = lcr.kind else { continue };
            count += 1;
            let made = row.new_values.into_iter().find(|column| column.name == "UPDATED_AT");
            if let Some(column::Value::Timestamp(made)) = made.and_then(|column| column.value)
                && let Ok(made) = format!("{made}Z").parse::<Timestamp>()
            {
                delays.push(now.duration_since(made).as_secs_f64() * 1e3);
                times.push((seen + count, made));
            }
        }
        seen += count;
        Ok(count)
    };
    server.subscribe(note_delays, rows)?;
    simulator.succeed(&simulate)?;

    let (first, last) = times.first().zip(times.last()).ok_or("no row had a time")?;
    let reached = (last.0 - first.0) as f64 / last.1.duration_since(first.1).as_secs_f64();
    if reached < 0.95 * rate as f64 {
        return Err(format!("the simulator wrote only {reached:.0} rows/s. Lower --rate").into());
    }
    // The first rows were written before the capture started.
    let mut delays = delays.split_off(delays.len() / 5);
    delays.sort_by(f64::total_cmp);
    let percentile = |percent: usize| delays.get(delays.len() * percent / 100).copied().ok_or("no row had a time");
    let id = server.process.0.id();
    thread::sleep(Duration::from_secs(1));
    let before = cpu_seconds(id)?;
    thread::sleep(IDLE_PERIOD);
    let idle = (cpu_seconds(id)? - before) / IDLE_PERIOD.as_secs_f64() * 100.0;
    Ok(format!(
        "From commit to subscriber at {reached:.0} rows/s: median {:.1} ms, p99 {:.1} ms ({} rows). Idle: {idle:.1}% of a core.",
        percentile(50)?,
        percentile(99)?,
        delays.len(),
    ))
}
