//! A capture's life: status, parameters, limits, SCNs and instantiation.

mod settings;
pub mod subscribers;

use std::sync::Arc;

pub use self::settings::{AccessPolicy, MAX_CAPTURES, Settings};
use crate::{
    error::{Error, Result},
    proto,
};

/// Every source and capture of one data directory. Each call of `CaptureService` is a method that may block.
pub struct Service;

impl Service {
    /// Opens the data directory and, unless restricted, starts the enabled captures.
    pub fn open(_settings: Settings) -> Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }

    /// Stops every capture without changing its status, and ends every stream. Returns within a few seconds.
    pub fn shut_down(&self) {}

    /// The status of every capture, by name. Does not block.
    pub fn statuses(&self) -> Vec<proto::Capture> {
        Vec::new()
    }

    pub fn get_server_info(&self, _request: proto::GetServerInfoRequest) -> Result<proto::GetServerInfoResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn set_restricted_mode(&self, _request: proto::SetRestrictedModeRequest) -> Result<proto::SetRestrictedModeResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn create_source(&self, _request: proto::CreateSourceRequest) -> Result<proto::CreateSourceResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn get_source(&self, _request: proto::GetSourceRequest) -> Result<proto::GetSourceResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_sources(&self, _request: proto::ListSourcesRequest) -> Result<proto::ListSourcesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn update_source(&self, _request: proto::UpdateSourceRequest) -> Result<proto::UpdateSourceResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn delete_source(&self, _request: proto::DeleteSourceRequest) -> Result<proto::DeleteSourceResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn load_dictionary(&self, _request: proto::LoadDictionaryRequest) -> Result<proto::LoadDictionaryResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn prune_dictionary(&self, _request: proto::PruneDictionaryRequest) -> Result<proto::PruneDictionaryResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_dictionary_versions(&self, _request: proto::ListDictionaryVersionsRequest) -> Result<proto::ListDictionaryVersionsResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_tables(&self, _request: proto::ListTablesRequest) -> Result<proto::ListTablesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn create_capture(&self, _request: proto::CreateCaptureRequest) -> Result<proto::CreateCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn get_capture(&self, _request: proto::GetCaptureRequest) -> Result<proto::GetCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_captures(&self, _request: proto::ListCapturesRequest) -> Result<proto::ListCapturesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn update_capture(&self, _request: proto::UpdateCaptureRequest) -> Result<proto::UpdateCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn start_capture(&self, _request: proto::StartCaptureRequest) -> Result<proto::StartCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn stop_capture(&self, _request: proto::StopCaptureRequest) -> Result<proto::StopCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn delete_capture(&self, _request: proto::DeleteCaptureRequest) -> Result<proto::DeleteCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn check_capture(&self, _request: proto::CheckCaptureRequest) -> Result<proto::CheckCaptureResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn add_rules(&self, _request: proto::AddRulesRequest) -> Result<proto::AddRulesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_rules(&self, _request: proto::ListRulesRequest) -> Result<proto::ListRulesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn remove_rules(&self, _request: proto::RemoveRulesRequest) -> Result<proto::RemoveRulesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn explain_rules(&self, _request: proto::ExplainRulesRequest) -> Result<proto::ExplainRulesResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn prepare_instantiation(&self, _request: proto::PrepareInstantiationRequest) -> Result<proto::PrepareInstantiationResponse> {
        Err(Error::internal("not built yet"))
    }

    pub fn list_preparations(&self, _request: proto::ListPreparationsRequest) -> Result<proto::ListPreparationsResponse> {
        Err(Error::internal("not built yet"))
    }
}
