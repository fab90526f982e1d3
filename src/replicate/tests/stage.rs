//! An `LcrService` that plays a script, for streams that no source can be made to produce on demand.
//!
//! The integration tests use this file too.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::runtime::Runtime;
use tonic::{Code, Request, Response, Status, transport::server::TcpIncoming};
use tonic_types::{ErrorDetails, StatusExt};

use super::proto::{
    lcr::Kind,
    lcr_service_server::{LcrService, LcrServiceServer},
    *,
};

#[derive(Default)]
pub struct Script {
    pub lcrs: Vec<Lcr>,
    /// Each stream fails with UNAVAILABLE after this many LCRs.
    pub cut_after: Option<usize>,
    /// Each stream fails with UNAVAILABLE at this index.
    pub withheld_from: Option<usize>,
    /// The LCRs in each response, if not five.
    pub run_length: Option<usize>,
    pub abort_message: String,
    /// What a copy gives, and its SCN. Without one, the source cannot be copied.
    pub copy: Option<(Vec<Kind>, u64)>,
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
    type DescribeTablesStream = BoxStream<'static, Result<DescribeTablesResponse, Status>>;
    type InspectSourceStream = BoxStream<'static, Result<InspectSourceResponse, Status>>;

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
        let batches = script.lcrs[start..end].chunks(script.run_length.unwrap_or(5));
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
        let Some((kinds, scn)) = self.0.lock().unwrap().copy.clone() else {
            let details =
                ErrorDetails::with_error_info("COPY_UNSUPPORTED", "tailrace", std::collections::HashMap::new());
            return Err(Status::with_error_details(Code::FailedPrecondition, "only logs", details));
        };
        let lcrs = kinds.into_iter().map(|kind| Lcr { initial_copy: true, kind: Some(kind), ..Default::default() });
        let instantiations = vec![Instantiation { scn, ..Default::default() }];
        let completion = Some(CopyCompletion { scn, instantiations, ..Default::default() });
        let responses = [
            CopyTablesResponse { lcrs: lcrs.collect(), ..Default::default() },
            CopyTablesResponse { completion, ..Default::default() },
        ];
        Ok(Response::new(futures_util::stream::iter(responses.map(Ok)).boxed()))
    }

    // A server of version 0.1.0 does not have these four either.
    async fn report_subscriber(&self, _: Request<ReportSubscriberRequest>) -> Reply<ReportSubscriberResponse> {
        Err(Status::unimplemented(""))
    }

    async fn get_backlog(&self, _: Request<GetBacklogRequest>) -> Reply<GetBacklogResponse> {
        Err(Status::unimplemented(""))
    }

    async fn hold_subscriber(&self, _: Request<HoldSubscriberRequest>) -> Reply<HoldSubscriberResponse> {
        Err(Status::unimplemented(""))
    }

    async fn describe_tables(&self, _: Request<DescribeTablesRequest>) -> Reply<Self::DescribeTablesStream> {
        Err(Status::unimplemented(""))
    }

    async fn inspect_source(&self, _: Request<InspectSourceRequest>) -> Reply<Self::InspectSourceStream> {
        Err(Status::unimplemented(""))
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
