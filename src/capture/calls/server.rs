//! The server as a whole: its limits and restricted mode.

use std::sync::atomic::Ordering::Relaxed;

use crate::{
    capture::Service,
    error::{Class, Error, Reason, Result},
    proto::{
        GetServerInfoRequest, GetServerInfoResponse, ServerInfo, SetRestrictedModeRequest, SetRestrictedModeResponse,
    },
};

impl Service {
    pub fn get_server_info(&self, _: GetServerInfoRequest) -> Result<GetServerInfoResponse> {
        Ok(GetServerInfoResponse { server: Some(self.info()) })
    }

    pub fn set_restricted_mode(&self, request: SetRestrictedModeRequest) -> Result<SetRestrictedModeResponse> {
        self.shared.restricted.store(request.restricted, Relaxed);
        if !request.restricted {
            self.resume_enabled();
        }
        Ok(SetRestrictedModeResponse { server: Some(self.info()) })
    }

    pub(super) fn check_unrestricted(&self) -> Result<()> {
        if self.shared.restricted.load(Relaxed) {
            return Err(Error::new(
                Class::FailedPrecondition,
                Reason::Restricted,
                "no capture can start in restricted mode",
            )
            .remedy("Switch restricted mode off, or restart the server without it"));
        }
        Ok(())
    }

    fn info(&self) -> ServerInfo {
        ServerInfo {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            start_time: Some(self.start_time),
            restricted: self.shared.restricted.load(Relaxed),
            capture_count: self.registry.captures().len() as u32,
            max_captures: self.registry.max_captures as u32,
            memory_bytes: self.memory_bytes as u64,
            data_dir: self.shared.data_dir.display().to_string(),
            spill_dir: self.shared.budget.spill_dir().display().to_string(),
        }
    }
}
