//! An `LcrService` that plays a script, for streams that no source can be made to produce on demand.

use std::{
    net::TcpListener,
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use tailrace::proto::{
    column::Value,
    lcr::Kind,
    lcr_service_server::{LcrService, LcrServiceServer},
    *,
};
use tokio::runtime::Runtime;
use tonic::{Code, Request, Response, Status, transport::server::TcpIncoming};
use tonic_types::{ErrorDetails, StatusExt};

use crate::{
    postgres::cluster::Cluster,
    support::{Outcome, run, tailrace},
};

#[derive(Default)]
pub struct Script {
    pub lcrs: Vec<Lcr>,
    /// Each stream fails with UNAVAILABLE after this many LCRs.
    pub cut_after: Option<usize>,
    /// Each stream fails with UNAVAILABLE at this index.
    pub withheld_from: Option<usize>,
    pub abort_message: String,
    pub acknowledged: Vec<String>,
    pub requests: Vec<SubscribeRequest>,
}

pub struct Stage {
    script: Arc<Mutex<Script>>,
    pub endpoint: String,
    runtime: Option<Runtime>,
}

impl Stage {
    pub fn start() -> Self {
        let (script, listener) = (Arc::<Mutex<Script>>::default(), TcpListener::bind("127.0.0.1:0").unwrap());
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let service = LcrServiceServer::new(Player(script.clone()));
        listener.set_nonblocking(true).unwrap();
        runtime.spawn(async move {
            let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener).unwrap());
            tonic::transport::Server::builder().serve_with_incoming(service, incoming.with_nodelay(Some(true))).await
        });
        Self { script, endpoint, runtime: Some(runtime) }
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    /// Adds a transaction, whose id and commit SCN are its number from 1, and gives the position of its first LCR.
    pub fn commit(&self, kinds: impl IntoIterator<Item = Kind>) -> String {
        let lcrs = &mut self.script().lcrs;
        let (first, commit_scn) = (lcrs.len(), lcrs.last().map_or(0, |lcr| lcr.commit_scn) + 1);
        for kind in kinds.into_iter().chain([Kind::Commit(Commit {})]) {
            let (position, transaction_id) = (format!("{:06}", lcrs.len() + 1), commit_scn.to_string());
            lcrs.push(Lcr { position, transaction_id, commit_scn, kind: Some(kind), ..Default::default() });
        }
        lcrs[first].position.clone()
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = tailrace();
        command.args(args).args(["--endpoint", &self.endpoint]);
        command
    }

    /// Applies all that the script holds.
    #[track_caller]
    pub fn apply(&self, to: &Cluster, flags: &[&str]) -> Outcome {
        run(self.command(&["apply", "play", "--to", &to.url(), "--idle-exit", "0"]).args(flags))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

struct Player(Arc<Mutex<Script>>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl LcrService for Player {
    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;
    type CopyTablesStream = BoxStream<'static, Result<CopyTablesResponse, Status>>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        let (mut script, request) = (self.0.lock().unwrap(), request.into_inner());
        let after = Some(&request.after_position).filter(|after| !after.is_empty()).or(script.acknowledged.last());
        let after = after.cloned().unwrap_or_default();
        let start = script.lcrs.iter().position(|lcr| lcr.position == after).map_or(0, |index| index + 1);
        let end = script.lcrs.len().min(start.saturating_add(script.cut_after.unwrap_or(usize::MAX)));
        let end = end.min(script.withheld_from.unwrap_or(end)).max(start);
        let beat = |heartbeat| Ok(SubscribeResponse { lcrs: Vec::new(), heartbeat: Some(heartbeat) });
        let first = Heartbeat { position: after, epoch: 7, capture_id: "id".into(), ..Default::default() };
        let last = Heartbeat {
            position: script.lcrs.last().map(|lcr| lcr.position.clone()).unwrap_or_default(),
            end_of_queue: true,
            abort_reason: if script.abort_message.is_empty() { String::new() } else { "SCRIPTED".into() },
            abort_message: script.abort_message.clone(),
            ..first.clone()
        };
        let mut responses = vec![beat(first)];
        let batches = script.lcrs[start..end].chunks(5);
        responses.extend(batches.map(|lcrs| Ok(SubscribeResponse { lcrs: lcrs.to_vec(), heartbeat: None })));
        let ending = if end < script.lcrs.len() { Err(Status::unavailable("cut")) } else { beat(last) };
        script.requests.push(request);
        let idle = futures_util::stream::repeat(ending).then(async |response| {
            tokio::time::sleep(Duration::from_millis(20)).await;
            response
        });
        Ok(Response::new(futures_util::stream::iter(responses).chain(idle).boxed()))
    }

    async fn acknowledge(&self, request: Request<AcknowledgeRequest>) -> Reply<AcknowledgeResponse> {
        self.0.lock().unwrap().acknowledged.push(request.into_inner().position);
        Ok(Response::new(AcknowledgeResponse::default()))
    }

    async fn copy_tables(&self, _: Request<CopyTablesRequest>) -> Reply<Self::CopyTablesStream> {
        let details = ErrorDetails::with_error_info("COPY_UNSUPPORTED", "tailrace", std::collections::HashMap::new());
        Err(Status::with_error_details(Code::FailedPrecondition, "only logs", details))
    }

    async fn create_subscriber(&self, _: Request<CreateSubscriberRequest>) -> Reply<CreateSubscriberResponse> {
        Err(Status::unimplemented(""))
    }

    async fn get_subscriber(&self, _: Request<GetSubscriberRequest>) -> Reply<GetSubscriberResponse> {
        Err(Status::unimplemented(""))
    }

    async fn list_subscribers(&self, _: Request<ListSubscribersRequest>) -> Reply<ListSubscribersResponse> {
        Err(Status::unimplemented(""))
    }

    async fn update_subscriber(&self, _: Request<UpdateSubscriberRequest>) -> Reply<UpdateSubscriberResponse> {
        Err(Status::unimplemented(""))
    }

    async fn delete_subscriber(&self, _: Request<DeleteSubscriberRequest>) -> Reply<DeleteSubscriberResponse> {
        Err(Status::unimplemented(""))
    }
}

/// Oracle's table `APP.T`. Its primary key is `ID`, if it has that column.
pub fn table(columns: &[(&str, ValueKind)]) -> TableDefinition {
    let column = |(&(name, kind), column_id): (&(&str, ValueKind), u32)| ColumnDefinition {
        name: name.into(),
        kind: kind.into(),
        lob: name.ends_with("LOB"),
        column_id,
        ..Default::default()
    };
    TableDefinition {
        object_owner: "APP".into(),
        object_name: "T".into(),
        object_id: 1,
        dialect: Dialect::Oracle.into(),
        columns: columns.iter().zip(1..).map(column).collect(),
        primary_key: columns.iter().filter(|(name, _)| *name == "ID").map(|_| "ID".into()).collect(),
        ..Default::default()
    }
}

/// With the columns `ID` and `V`.
pub fn plain_table() -> Kind {
    Kind::Table(table(&[("ID", ValueKind::Number), ("V", ValueKind::Text)]))
}

pub type Image<'a> = &'a [(&'a str, Value)];

pub fn change(command: CommandType, old: Image<'_>, new: Image<'_>) -> RowLcr {
    let [old_values, new_values] = [old, new].map(|image| {
        image.iter().map(|(name, value)| Column { name: (*name).into(), value: Some(value.clone()) }).collect()
    });
    let (object_owner, object_name, row_id) = ("APP".into(), "T".into(), "AAAAAAAAAAAAAAAAAA".into());
    RowLcr {
        command_type: command.into(),
        object_owner,
        object_name,
        row_id,
        old_values,
        new_values,
        ..Default::default()
    }
}

pub fn insert(new: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Insert, &[], new))
}

pub fn update(old: Image<'_>, new: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Update, old, new))
}

pub fn delete(old: Image<'_>) -> Kind {
    Kind::Row(change(CommandType::Delete, old, &[]))
}

/// A piece of a chunked value of the row with this `ID`.
pub fn piece(key: u32, (column, value): (&str, Value), lob_offset: u64, last_chunk: bool) -> RowLcr {
    let write = change(CommandType::LobWrite, &[], &[id(key), (column, value)]);
    RowLcr { lob_column: column.into(), lob_offset, last_chunk, ..write }
}

pub fn notice(kind: NoticeKind) -> Kind {
    let (object_owner, object_name) = ("APP".into(), "T".into());
    Kind::Notice(Notice { kind: kind.into(), object_owner, object_name, message: "it happened".into() })
}

pub fn id(number: u32) -> (&'static str, Value) {
    ("ID", Value::Number(number.to_string()))
}

pub fn text<'a>(column: &'a str, text: &str) -> (&'a str, Value) {
    (column, Value::Text(text.into()))
}

pub fn chunked(column: &str) -> (&str, Value) {
    (column, Value::Chunked(Chunked {}))
}
