//! `CaptureService`: runs each of the [`calls`] on a thread that may block.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tonic::{Request, Response, Status, Streaming};

use super::{blocking::blocking, calls};
use crate::{
    capture::{Service, admin::crosscheck::crosscheck},
    error::Result,
    proto::{self, capture_service_server},
};

pub struct CaptureService(Arc<Service>);

impl CaptureService {
    pub fn new(service: Arc<Service>) -> Self {
        Self(service)
    }

    async fn call<T: Send + 'static>(&self, work: impl FnOnce(&Service) -> Result<T> + Send + 'static) -> Result<T> {
        let service = Arc::clone(&self.0);
        blocking(move || work(&service)).await
    }

    async fn upload(
        &self,
        mut pieces: Streaming<proto::UploadDictionaryRequest>,
    ) -> Result<proto::UploadDictionaryResponse, Status> {
        let mut upload = self.call(|service| service.uploads.begin()).await?;
        while let Some(piece) = pieces.message().await? {
            upload = self.call(move |_| upload.append(&piece.data).map(|()| upload)).await?;
        }
        Ok(self.call(|service| service.uploads.finish(upload)).await?)
    }

    async fn crosscheck(&self, request: proto::CrosscheckCaptureRequest) -> Result<proto::CrosscheckCaptureResponse> {
        let caller = StopOnDrop(Arc::default());
        let stop = Arc::clone(&caller.0);
        self.call(move |service| crosscheck(&*service.registry.capture(&request.name)?, &request, stop)).await
    }
}

/// Tells a call's work that its caller has hung up.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

macro_rules! forward {
    ($($method:ident($request:ident) -> $response:ident;)*) => {
        #[tonic::async_trait]
        impl capture_service_server::CaptureService for CaptureService {
            async fn upload_dictionary(
                &self,
                request: Request<Streaming<proto::UploadDictionaryRequest>>,
            ) -> Result<Response<proto::UploadDictionaryResponse>, Status> {
                self.upload(request.into_inner()).await.map(Response::new)
            }

            async fn crosscheck_capture(
                &self,
                request: Request<proto::CrosscheckCaptureRequest>,
            ) -> Result<Response<proto::CrosscheckCaptureResponse>, Status> {
                Ok(Response::new(self.crosscheck(request.into_inner()).await?))
            }

            $(async fn $method(&self, request: Request<proto::$request>) -> Result<Response<proto::$response>, Status> {
                let request = request.into_inner();
                Ok(Response::new(self.call(move |service| calls::$method(service, request)).await?))
            })*
        }
    };
}

forward! {
    get_server_info(GetServerInfoRequest) -> GetServerInfoResponse;
    set_restricted_mode(SetRestrictedModeRequest) -> SetRestrictedModeResponse;
    create_source(CreateSourceRequest) -> CreateSourceResponse;
    get_source(GetSourceRequest) -> GetSourceResponse;
    list_sources(ListSourcesRequest) -> ListSourcesResponse;
    update_source(UpdateSourceRequest) -> UpdateSourceResponse;
    delete_source(DeleteSourceRequest) -> DeleteSourceResponse;
    load_dictionary(LoadDictionaryRequest) -> LoadDictionaryResponse;
    prune_dictionary(PruneDictionaryRequest) -> PruneDictionaryResponse;
    list_dictionary_versions(ListDictionaryVersionsRequest) -> ListDictionaryVersionsResponse;
    list_tables(ListTablesRequest) -> ListTablesResponse;
    create_capture(CreateCaptureRequest) -> CreateCaptureResponse;
    get_capture(GetCaptureRequest) -> GetCaptureResponse;
    list_captures(ListCapturesRequest) -> ListCapturesResponse;
    update_capture(UpdateCaptureRequest) -> UpdateCaptureResponse;
    start_capture(StartCaptureRequest) -> StartCaptureResponse;
    stop_capture(StopCaptureRequest) -> StopCaptureResponse;
    delete_capture(DeleteCaptureRequest) -> DeleteCaptureResponse;
    check_capture(CheckCaptureRequest) -> CheckCaptureResponse;
    add_rules(AddRulesRequest) -> AddRulesResponse;
    list_rules(ListRulesRequest) -> ListRulesResponse;
    remove_rules(RemoveRulesRequest) -> RemoveRulesResponse;
    explain_rules(ExplainRulesRequest) -> ExplainRulesResponse;
    prepare_instantiation(PrepareInstantiationRequest) -> PrepareInstantiationResponse;
    list_preparations(ListPreparationsRequest) -> ListPreparationsResponse;
}
