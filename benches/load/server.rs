//! Runs `tailrace simulate` and `tailrace serve`.

use std::{
    convert::Infallible,
    fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use tailrace::proto::{
    Capture, CreateCaptureRequest, CreateSourceRequest, DictionarySnapshot, GetCaptureRequest, OracleSource, Rule,
    RuleKind, RuleLevel, Source, StartCaptureRequest, capture_service_client::CaptureServiceClient,
    dictionary_snapshot::Content, source::Kind,
};
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

use crate::{
    Result, page_cache,
    process::{Running, Sample, cpu_seconds, measure, peak_mib},
};

pub const BUDGET: &str = "128MiB";
const SOURCE: &str = "simulated";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

pub struct Tailrace {
    pub binary: PathBuf,
    pub scratch: TempDir,
}

/// Simulated redo, which is deleted when this is dropped.
pub struct Redo {
    dir: TempDir,
    pub rows: u64,
}

impl Tailrace {
    pub fn simulate(&self, rows: u64, flags: &str) -> Result<Redo> {
        let dir = tempfile::tempdir_in(&self.scratch)?;
        let mut simulate = Command::new(&self.binary);
        simulate.args(["simulate", "--no-truth", "--rows", &rows.to_string(), "--out"]).arg(dir.path());
        measure(simulate.args(flags.split_whitespace()).env("TMPDIR", self.scratch.path()))?;
        // Otherwise the kernel writes the redo back during a timed run.
        for log in fs::read_dir(dir.path().join("redo"))? {
            fs::File::open(log?.path())?.sync_all()?;
        }
        Ok(Redo { dir, rows })
    }

    /// A new server that has `redo` as its source.
    pub async fn serve(&self, redo: &Redo) -> Result<Server> {
        page_cache::warm(&redo.dir.path().join("redo"), self.scratch.path())?;
        let data = tempfile::tempdir_in(&self.scratch)?;
        let mut serve = Command::new(&self.binary);
        serve.args(["serve", "--listen", "127.0.0.1:0", "--memory", BUDGET, "--data"]).arg(data.path().join("data"));
        let log = data.path().join("log");
        let mut process = Running::spawn(serve.stdout(Stdio::piped()).stderr(fs::File::create(&log)?))?;
        let mut lines = BufReader::new(process.0.stdout.as_mut().ok_or("serve has no output")?).lines();
        let url = lines.find_map(|line| Some(line.ok()?.split_once("listening on ")?.1.to_owned()));
        let url = url.ok_or_else(|| format!("serve failed: {}", fs::read_to_string(&log).unwrap_or_default()))?;
        let endpoint = Endpoint::from_shared(url)?;

        let mut admin = CaptureServiceClient::new(endpoint.connect().await?);
        let archive_dirs = vec![redo.dir.path().join("redo").display().to_string()];
        let kind = Some(Kind::Oracle(OracleSource { archive_dirs, ..Default::default() }));
        let content = Some(Content::Data(fs::read(redo.dir.path().join("dictionary.json"))?));
        let source = Some(Source { name: SOURCE.into(), kind, ..Default::default() });
        admin.create_source(CreateSourceRequest { source, dictionary: Some(DictionarySnapshot { content }) }).await?;
        Ok(Server { process, endpoint, admin, _data: data })
    }
}

pub struct Server {
    // Before `_data`, so that the process is gone when its files are removed.
    process: Running,
    pub endpoint: Endpoint,
    admin: CaptureServiceClient<Channel>,
    _data: TempDir,
}

/// The most that a capture's status showed.
#[derive(Default)]
pub struct Peaks {
    pub open_transactions: u64,
    pub spilled_bytes: u64,
}

impl Server {
    /// With a rule for each of these tables of the simulator's schema. It is not started.
    pub async fn create_capture(&self, name: &str, tables: &[String]) -> Result<()> {
        let rule = |table: &String| Rule {
            level: RuleLevel::Table.into(),
            kind: RuleKind::Dml.into(),
            object_owner: "APP".into(),
            object_name: table.clone(),
            ..Default::default()
        };
        let capture = Some(Capture { name: name.into(), source: SOURCE.into(), ..Default::default() });
        let request = CreateCaptureRequest { capture, rules: tables.iter().map(rule).collect(), ..Default::default() };
        self.admin.clone().create_capture(request).await?;
        Ok(())
    }

    /// Starts the captures, and measures until `work` ends. The peaks are those of the first capture.
    pub async fn measure<T>(
        &self,
        captures: &[&str],
        work: impl Future<Output = Result<T>>,
    ) -> Result<(Sample, Peaks, T)> {
        let (id, mut peaks) = (self.process.0.id(), Peaks::default());
        let (start, cpu_before) = (Instant::now(), cpu_seconds(id)?);
        let starts = captures.iter().map(|&name| async move {
            self.admin.clone().start_capture(StartCaptureRequest { name: name.into() }).await
        });
        futures_util::future::try_join_all(starts).await?;
        let outcome = tokio::select! {
            outcome = work => outcome?,
            Err(error) = self.watch(captures[0], &mut peaks) => return Err(error),
        };
        let wall = start.elapsed().as_secs_f64();
        Ok((Sample { wall, cpu: cpu_seconds(id)? - cpu_before, peak_mib: peak_mib(id)? }, peaks, outcome))
    }

    async fn watch(&self, capture: &str, peaks: &mut Peaks) -> Result<Infallible> {
        loop {
            let Capture { progress, counters, .. } = self.next_status(capture).await?;
            peaks.open_transactions = peaks.open_transactions.max(progress.unwrap_or_default().open_transactions);
            peaks.spilled_bytes = peaks.spilled_bytes.max(counters.unwrap_or_default().spilled_bytes);
        }
    }

    pub async fn wait_until_enqueued(&self, capture: &str, rows: u64) -> Result<()> {
        while self
            .next_status(capture)
            .await?
            .counters
            .is_none_or(|so_far| so_far.enqueued < rows + so_far.transactions)
        {}
        Ok(())
    }

    async fn next_status(&self, name: &str) -> Result<Capture> {
        tokio::time::sleep(POLL_INTERVAL).await;
        let response = self.admin.clone().get_capture(GetCaptureRequest { name: name.into() }).await?;
        let capture = response.into_inner().capture.ok_or("the server sent no capture")?;
        match capture.error {
            Some(error) => Err(format!("the capture aborted: {}", error.message).into()),
            None => Ok(capture),
        }
    }
}
