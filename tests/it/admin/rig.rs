//! A server, a simulated database whose logs a test hands over one at a time, and the truth about them.

use std::{fs, path::PathBuf};

use prost_types::FieldMask;
use serde_json::Value;
use tailrace::proto::{capture_service_client::CaptureServiceClient, lcr_service_client::LcrServiceClient};
pub use tailrace::proto::{lcr::Kind, *};
use tokio::runtime::Runtime;
pub use tonic::Code;
use tonic::{Status, transport::Channel};
use tonic_types::StatusExt;

use crate::support::{PATIENCE, Server, arg, simulate, wait_for};

/// The name of the rig's source.
pub const SOURCE: &str = "db";
/// Five or so logs of the orders workload, with transactions open across each switch.
pub const ORDERS: &[&str] = &["--rows", "600", "--log-size", "64KiB"];

/// Calls a method of `CaptureService`. Fields are converted with `into`, and the others take their defaults.
macro_rules! call {
    ($rig:expr, $method:ident, $request:ident { $($field:ident : $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update, clippy::useless_conversion)]
        let request = $request { $($field: $value.into(),)* ..Default::default() };
        $rig.block_on(async { $rig.admin().$method(request).await.map(tonic::Response::into_inner) })
    }};
}

/// What identifies a row change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub commit_scn: u64,
    pub transaction_id: String,
    pub operation: String,
    pub table: String,
    pub row_id: String,
}

pub struct Rig {
    runtime: Runtime,
    pub server: Server,
}

impl Rig {
    /// Simulates a database and creates its source. No log is in place yet.
    pub fn new(simulation: &[&str]) -> Self {
        let rig = Self::without_source(simulation, &[]);
        rig.create_source();
        rig
    }

    pub fn without_source(simulation: &[&str], server_flags: &[&str]) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let rig = Self { runtime, server: Server::start_with(server_flags) };
        simulate(&rig.path("case"), simulation);
        fs::create_dir(rig.path("logs")).unwrap();
        rig
    }

    pub fn create_source(&self) {
        call!(self, create_source, CreateSourceRequest { source: self.source(SOURCE), dictionary: self.dictionary() })
            .unwrap();
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the call never ended") })
    }

    pub fn admin(&self) -> CaptureServiceClient<Channel> {
        self.server.captures()
    }

    pub fn lcr_service(&self) -> LcrServiceClient<Channel> {
        self.server.lcrs()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.server.dir().join(name)
    }

    pub fn source(&self, name: &str) -> Source {
        let oracle = OracleSource { archive_dirs: vec![arg(self.path("logs"))], ..Default::default() };
        Source { name: name.into(), kind: Some(source::Kind::Oracle(oracle)), ..Default::default() }
    }

    pub fn dictionary_json(&self) -> Value {
        serde_json::from_slice(&fs::read(self.path("case/dictionary.json")).unwrap()).unwrap()
    }

    pub fn dictionary(&self) -> DictionarySnapshot {
        snapshot(&self.dictionary_json())
    }

    pub fn snapshot_scn(&self) -> u64 {
        self.dictionary_json()["scn"].as_u64().unwrap()
    }

    pub fn log_count(&self) -> u32 {
        fs::read_dir(self.path("case/redo")).unwrap().count() as u32
    }

    pub fn log(&self, sequence: u32) -> Vec<u8> {
        let mut logs = fs::read_dir(self.path("case/redo")).unwrap().map(|entry| entry.unwrap().path());
        fs::read(logs.find(|path| arg(path.file_name().unwrap()).contains(&format!("1_{sequence}_"))).unwrap()).unwrap()
    }

    /// Puts a file where the source looks for a log, all at once.
    pub fn place(&self, sequence: u32, bytes: &[u8]) {
        fs::write(self.path("arriving"), bytes).unwrap();
        fs::rename(self.path("arriving"), self.path(&format!("logs/{sequence}.arc"))).unwrap();
    }

    pub fn feed(&self, sequences: impl IntoIterator<Item = u32>) {
        sequences.into_iter().for_each(|sequence| self.place(sequence, &self.log(sequence)));
    }

    pub fn feed_all(&self) {
        self.feed(1..=self.log_count());
    }

    /// The committed row changes, in order.
    pub fn truth(&self) -> Vec<Change> {
        let lines = fs::read_to_string(self.path("case/expected.jsonl")).unwrap();
        let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let change = |line: Value| {
            let [transaction_id, operation, table, row_id] =
                ["xid", "op", "table", "rowid"].map(|key| line[key].as_str().unwrap().to_owned());
            Change { commit_scn: line["commit_scn"].as_u64().unwrap(), transaction_id, operation, table, row_id }
        };
        lines.filter(|line| line["op"] != "DDL").map(change).collect()
    }

    pub fn truth_where(&self, holds: impl Fn(&Change) -> bool) -> Vec<Change> {
        self.truth().into_iter().filter(holds).collect()
    }

    /// A simulated fault is followed by one more row, which the truth leaves out.
    #[track_caller]
    pub fn assert_past_fault(&self, lcrs: &[Lcr]) {
        assert_eq!(changes(lcrs).split_last().unwrap().1, self.truth());
    }

    /// The snapshot as if it had been taken when a log began.
    pub fn dictionary_at_log(&self, sequence: u32) -> Value {
        const FIRST_SCN_AT: usize = 512 + 180;
        let scn = u32::from_le_bytes(self.log(sequence)[FIRST_SCN_AT..][..4].try_into().unwrap());
        let mut fresh = self.dictionary_json();
        (fresh["scn"], fresh["schema-scn"]) = (scn.into(), scn.into());
        fresh
    }

    /// The commit SCN of a transaction near the middle.
    pub fn middle_scn(&self) -> u64 {
        let truth = self.truth();
        truth[truth.len() / 2].commit_scn
    }

    /// A capture that is not started.
    #[track_caller]
    pub fn create(&self, name: &str, rules: &[Rule]) -> Capture {
        self.create_as(capture(name), rules).unwrap()
    }

    pub fn create_as(&self, capture: Capture, rules: &[Rule]) -> Result<Capture, Status> {
        Ok(call!(self, create_capture, CreateCaptureRequest { capture: capture, rules: rules })?.capture.unwrap())
    }

    /// A running capture of the whole schema's rows.
    #[track_caller]
    pub fn run(&self, name: &str, parameters: CaptureParameters) {
        self.create_as(Capture { parameters: Some(parameters), ..capture(name) }, &[schema_rule()]).unwrap();
        self.start(name);
    }

    #[track_caller]
    pub fn start(&self, name: &str) -> Capture {
        call!(self, start_capture, StartCaptureRequest { name: name }).unwrap().capture.unwrap()
    }

    #[track_caller]
    pub fn stop(&self, name: &str) -> Capture {
        call!(self, stop_capture, StopCaptureRequest { name: name }).unwrap().capture.unwrap()
    }

    #[track_caller]
    pub fn show(&self, name: &str) -> Capture {
        call!(self, get_capture, GetCaptureRequest { name: name }).unwrap().capture.unwrap()
    }

    pub fn alter(&self, capture: Capture, paths: &[&str]) -> Result<UpdateCaptureResponse, Status> {
        call!(self, update_capture, UpdateCaptureRequest { capture: capture, update_mask: mask(paths) })
    }

    #[track_caller]
    pub fn set_parameters(&self, name: &str, parameters: CaptureParameters) {
        self.alter(Capture { parameters: Some(parameters), ..capture(name) }, &["parameters"]).unwrap();
    }

    pub fn add_rules(&self, name: &str, rules: &[Rule]) -> Result<AddRulesResponse, Status> {
        call!(self, add_rules, AddRulesRequest { capture: name, rules: rules })
    }

    #[track_caller]
    pub fn rules(&self, name: &str) -> Vec<Rule> {
        let (mut rules, mut token) = (Vec::new(), String::new());
        loop {
            let page = call!(self, list_rules, ListRulesRequest { capture: name, page_token: token }).unwrap();
            rules.extend(page.rules);
            token = page.next_page_token;
            if token.is_empty() {
                return rules;
            }
        }
    }

    /// Fails at once if the capture aborts first.
    #[track_caller]
    pub fn wait(&self, name: &str, what: &str, holds: impl Fn(&Capture) -> bool) -> Capture {
        let start = std::time::Instant::now();
        wait_for(what, || {
            let capture = self.show(name);
            let is_hopeless = capture.status() == CaptureStatus::Aborted || start.elapsed() > PATIENCE / 2;
            assert!(holds(&capture) || !is_hopeless, "while waiting for {what}: {capture:#?}");
            holds(&capture).then_some(capture)
        })
    }

    #[track_caller]
    pub fn wait_status(&self, name: &str, status: CaptureStatus) -> Capture {
        self.wait(name, status.as_str_name(), |capture| capture.status() == status)
    }

    /// Waits until a log has been read to its end, and what it held is in the queue.
    #[track_caller]
    pub fn wait_past(&self, name: &str, sequence: u32) -> Capture {
        self.wait(name, &format!("the end of log {sequence}"), |capture| {
            capture.state() == CaptureState::WaitingForLog && thread(capture).sequence > sequence
        })
    }

    /// Waits for the end of the last log, and returns the whole stream.
    #[track_caller]
    pub fn finish(&self, name: &str) -> Vec<Lcr> {
        self.wait_past(name, self.log_count());
        self.queued(name)
    }

    /// What the queue holds now, read by a subscriber that acknowledges nothing.
    #[track_caller]
    pub fn queued(&self, name: &str) -> Vec<Lcr> {
        self.read(subscription(name, "reader")).unwrap()
    }

    pub fn read(&self, request: SubscribeRequest) -> Result<Vec<Lcr>, Status> {
        let lcrs = self.block_on(async {
            let (mut stream, mut lcrs) = (self.lcr_service().subscribe(request).await?.into_inner(), Vec::new());
            loop {
                let response = stream.message().await?.unwrap();
                lcrs.extend(response.lcrs);
                if response.heartbeat.is_some_and(|heartbeat| heartbeat.end_of_queue) {
                    return Ok::<_, Status>(lcrs);
                }
            }
        })?;
        assert!(lcrs.is_sorted_by(|a, b| a.position < b.position), "positions do not rise");
        Ok(lcrs)
    }

    #[track_caller]
    pub fn acknowledge(&self, name: &str, subscriber: &str, position: &str) {
        let (capture, subscriber, position) = (name.into(), subscriber.into(), position.into());
        let request = AcknowledgeRequest { capture, subscriber, position, ..Default::default() };
        self.block_on(async { self.lcr_service().acknowledge(request).await }).unwrap();
    }
}

pub fn snapshot(json: &Value) -> DictionarySnapshot {
    DictionarySnapshot { content: Some(dictionary_snapshot::Content::Data(json.to_string().into_bytes())) }
}

pub fn capture(name: &str) -> Capture {
    Capture { name: name.into(), source: SOURCE.into(), ..Default::default() }
}

pub fn subscription(capture: &str, subscriber: &str) -> SubscribeRequest {
    let (capture, subscriber) = (capture.into(), subscriber.into());
    SubscribeRequest { capture, subscriber, create_subscriber: true, ..Default::default() }
}

pub fn mask(paths: &[&str]) -> FieldMask {
    FieldMask { paths: paths.iter().map(|&path| path.to_owned()).collect() }
}

pub fn schema_rule() -> Rule {
    Rule { object_owner: "APP".into(), ..Default::default() }
}

pub fn table_rule(table: &str) -> Rule {
    Rule { object_name: table.into(), ..schema_rule() }
}

pub fn thread(capture: &Capture) -> ThreadProgress {
    capture.progress.as_ref().and_then(|progress| progress.threads.first().copied()).unwrap_or_default()
}

pub fn rows(lcrs: &[Lcr]) -> impl Iterator<Item = (&Lcr, &RowLcr)> {
    lcrs.iter().filter_map(|lcr| if let Some(Kind::Row(row)) = &lcr.kind { Some((lcr, row)) } else { None })
}

pub fn changes(lcrs: &[Lcr]) -> Vec<Change> {
    let change = |(lcr, row): (&Lcr, &RowLcr)| Change {
        commit_scn: lcr.commit_scn,
        transaction_id: lcr.transaction_id.clone(),
        operation: row.command_type().as_str_name().replace("COMMAND_TYPE_", ""),
        table: row.object_name.clone(),
        row_id: row.row_id.clone(),
    };
    rows(lcrs).map(change).collect()
}

pub fn definitions(lcrs: &[Lcr]) -> Vec<&TableDefinition> {
    let tables =
        lcrs.iter().filter_map(|lcr| if let Some(Kind::Table(table)) = &lcr.kind { Some(table) } else { None });
    tables.filter(|table| table.prepared_scn != 0).collect()
}

pub fn notices(lcrs: &[Lcr]) -> Vec<NoticeKind> {
    lcrs.iter()
        .filter_map(|lcr| if let Some(Kind::Notice(notice)) = &lcr.kind { Some(notice.kind()) } else { None })
        .collect()
}

pub fn names(columns: &[Column]) -> Vec<&str> {
    columns.iter().map(|column| column.name.as_str()).collect()
}

/// Asserts a failure with this code, and returns its reason and its message.
#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T, Status>, code: Code) -> (String, String) {
    let status = outcome.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    (status.get_details_error_info().unwrap().reason, status.message().to_owned())
}
