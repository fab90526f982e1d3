//! A server that captures simulated redo, and a blocking client for it.

use std::{
    collections::VecDeque,
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
    time::Instant,
};

use tailrace::proto::{
    AcknowledgeRequest, Capture, CaptureState, GetCaptureRequest, GetSubscriberRequest, Heartbeat, Lcr,
    SubscribeRequest, SubscribeResponse, Subscriber, capture_service_client::CaptureServiceClient, lcr::Kind,
    lcr_service_client::LcrServiceClient,
};
use tokio::runtime::{Builder, Runtime};
use tonic::{Code, Response, Status, Streaming, transport::Channel};
use tonic_types::StatusExt;

use crate::support::{PATIENCE, Server, arg, run, simulate, tailrace, wait_for};

pub const CAPTURE: &str = "orders";

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

pub fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    RUNTIME.block_on(call).map(Response::into_inner)
}

#[track_caller]
pub fn assert_refused<T: Debug>(outcome: Result<T, Status>, code: Code, reason: &str) {
    let status = outcome.unwrap_err();
    let given = status.get_details_error_info().map(|info| info.reason).unwrap_or_default();
    assert_eq!((status.code(), given.as_str()), (code, reason), "{status}");
}

/// A row or a commit, by which streams are compared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub position: String,
    pub commit_scn: u64,
    /// `None` for a commit.
    pub row_id: Option<String>,
}

pub fn changes(lcrs: &[Lcr]) -> Vec<Change> {
    let change = |lcr: &Lcr| {
        let row_id = match &lcr.kind {
            Some(Kind::Row(row)) => Some(row.row_id.clone()),
            Some(Kind::Commit(_)) => None,
            _ => return None,
        };
        Some(Change { position: lcr.position.clone(), commit_scn: lcr.commit_scn, row_id })
    };
    lcrs.iter().filter_map(change).collect()
}

#[track_caller]
pub fn assert_same(got: &[Change], wanted: &[Change]) {
    let at = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    assert_eq!(got.get(at), wanted.get(at), "at {at}, of {} received and {} wanted", got.len(), wanted.len());
}

pub struct Rig {
    pub server: Server,
    /// What `tailrace mine` finds in all the logs, whose rows are those of the simulator.
    pub truth: Vec<Change>,
    /// The logs that are not in the archive directory yet, in order.
    pub held_logs: VecDeque<PathBuf>,
}

impl Rig {
    /// A running capture with all its logs.
    pub fn start(rows: usize, capture_flags: &[&str]) -> Self {
        let mut rig = Self::without_logs(rows, capture_flags);
        rig.archive(usize::MAX);
        rig
    }

    pub fn without_logs(rows: usize, capture_flags: &[&str]) -> Self {
        let server = Server::start();
        let (case, archive) = (server.dir().join("case"), server.dir().join("archive"));
        simulate(&case, &["--rows", &rows.to_string(), "--seed", "11", "--log-size", "128KiB"]);
        fs::create_dir(&archive).unwrap();
        let (dictionary, archive) = (arg(case.join("dictionary.json")), arg(archive));
        let create = ["capture", "create", CAPTURE, "--dictionary", &dictionary, "--archive-dir", &archive];
        server.cli(&[&create, capture_flags].concat());
        server.cli(&["rule", "add", CAPTURE, "--global"]);
        server.cli(&["capture", "start", CAPTURE]);
        let mut logs = files(&case.join("redo"));
        logs.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
        Self { server, truth: mine(&case), held_logs: logs.into() }
    }

    /// Moves the next logs to the archive directory.
    pub fn archive(&mut self, count: usize) {
        for log in self.held_logs.drain(..count.min(self.held_logs.len())) {
            fs::rename(&log, self.server.dir().join("archive").join(log.file_name().unwrap())).unwrap();
        }
    }

    /// Each has a connection of its own.
    pub fn client(&self) -> LcrServiceClient<Channel> {
        let _runtime = RUNTIME.enter();
        LcrServiceClient::new(self.server.channel())
    }

    pub fn subscribe(&self, name: &str, after: &str) -> Reader {
        self.try_subscribe(request(name, after)).unwrap()
    }

    pub fn try_subscribe(&self, request: SubscribeRequest) -> Result<Reader, Status> {
        call(self.client().subscribe(request)).map(Reader)
    }

    pub fn acknowledge(&self, name: &str, position: &str) -> Result<String, Status> {
        let request = AcknowledgeRequest {
            capture: CAPTURE.into(),
            subscriber: name.into(),
            position: position.into(),
            epoch: 0,
        };
        call(self.client().acknowledge(request)).map(|reply| reply.acknowledged_position)
    }

    pub fn subscriber(&self, name: &str) -> Result<Subscriber, Status> {
        let request = GetSubscriberRequest { capture: CAPTURE.into(), subscriber: name.into() };
        call(self.client().get_subscriber(request)).map(|reply| reply.subscriber.unwrap())
    }

    pub fn capture(&self) -> Capture {
        let _runtime = RUNTIME.enter();
        let mut client = CaptureServiceClient::new(self.server.channel());
        call(client.get_capture(GetCaptureRequest { name: CAPTURE.into() })).unwrap().capture.unwrap()
    }

    #[track_caller]
    pub fn wait_for_state(&self, state: CaptureState) -> Capture {
        wait_for(state.as_str_name(), || Some(self.capture()).filter(|capture| capture.state() == state))
    }

    pub fn last_position(&self) -> &str {
        &self.truth.last().unwrap().position
    }

    /// The queue's segment files, in order.
    pub fn segments(&self) -> Vec<PathBuf> {
        let mut all = files(&self.server.data_dir());
        all.retain(|path| path.extension().is_some_and(|extension| extension == "lcr"));
        all.sort();
        all
    }
}

pub fn request(name: &str, after: &str) -> SubscribeRequest {
    let (capture, subscriber, after_position) = (CAPTURE.into(), name.into(), after.into());
    SubscribeRequest { capture, subscriber, after_position, create_subscriber: true, ..Default::default() }
}

/// Every file under `dir`.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn mine(case: &Path) -> Vec<Change> {
    let mined = run(tailrace().args(["mine", "--dictionary", "dictionary.json", "redo"]).current_dir(case)).succeeded();
    let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
    let lcrs = mined.json_values().into_iter().filter(|lcr| lcr.get("row").or(lcr.get("commit")).is_some());
    let truth: Vec<_> = lcrs
        .map(|lcr| Change {
            position: text(&lcr["position"]).unwrap(),
            commit_scn: text(&lcr["commitScn"]).unwrap().parse().unwrap(),
            row_id: text(&lcr["row"]["rowId"]),
        })
        .collect();
    let expected = fs::read_to_string(case.join("expected.jsonl")).unwrap();
    let row_ids = expected.lines().filter_map(|line| text(&line.parse::<serde_json::Value>().unwrap()["rowid"]));
    assert!(row_ids.eq(truth.iter().filter_map(|change| change.row_id.clone())), "mine differs from the simulator");
    truth
}

#[derive(Debug)]
pub struct Reader(Streaming<SubscribeResponse>);

impl Reader {
    pub fn next(&mut self) -> Result<SubscribeResponse, Status> {
        let message = RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, self.0.message()).await });
        Ok(message.expect("a stream fell silent")?.expect("a stream ended without an error"))
    }

    /// The LCRs up to the first response that is the last wanted.
    #[track_caller]
    pub fn until(&mut self, mut is_last: impl FnMut(&SubscribeResponse) -> bool) -> Vec<Lcr> {
        let (start, mut lcrs) = (Instant::now(), Vec::new());
        loop {
            let response = self.next().unwrap();
            let is_last = is_last(&response);
            lcrs.extend(response.lcrs);
            if is_last {
                return lcrs;
            }
            assert!(start.elapsed() < PATIENCE, "gave up after {} LCRs, at {:?}", lcrs.len(), response.heartbeat);
        }
    }

    #[track_caller]
    pub fn up_to(&mut self, position: &str) -> Vec<Change> {
        changes(&self.until(|response| reached(response) >= position))
    }

    #[track_caller]
    pub fn until_heartbeat(&mut self, wanted: impl Fn(&Heartbeat) -> bool) -> (Vec<Change>, Heartbeat) {
        let mut found = None;
        let lcrs = self.until(|response| {
            found = response.heartbeat.clone().filter(&wanted);
            found.is_some()
        });
        (changes(&lcrs), found.unwrap())
    }

    /// What arrives before the stream fails, and how it does.
    pub fn until_error(&mut self) -> (Vec<Change>, Result<(), Status>) {
        let (start, mut received) = (Instant::now(), Vec::new());
        while start.elapsed() < PATIENCE {
            match self.next() {
                Ok(response) => received.extend(changes(&response.lcrs)),
                Err(status) => return (received, Err(status)),
            }
        }
        (received, Ok(()))
    }
}

/// The position that can be acknowledged after a response.
pub fn reached(response: &SubscribeResponse) -> &str {
    let heartbeat = response.heartbeat.as_ref().map_or("", |heartbeat| &heartbeat.position);
    response.lcrs.last().map_or(heartbeat, |lcr| &lcr.position)
}
