//! The authenticated caller, which the access layer puts in the extensions of every request that it lets through.

use std::sync::Arc;

use crate::error::{Class, Error, Reason, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// Reads settings and status, but no LCRs.
    Monitor,
    /// Reads and acknowledges one capture's LCRs under one name.
    Subscriber {
        capture: String,
        subscriber: String,
    },
}

#[derive(Clone, Debug)]
pub struct Caller(Arc<(String, Role)>);

impl Caller {
    pub fn new(name: impl Into<String>, role: Role) -> Self {
        Self(Arc::new((name.into(), role)))
    }

    /// Fails for a request that has not passed the access layer.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self> {
        request.extensions().get::<Self>().cloned().ok_or_else(|| denied("the caller is unknown"))
    }

    /// The name of the credential.
    pub fn name(&self) -> &str {
        &self.0.0
    }

    pub fn role(&self) -> &Role {
        &self.0.1
    }

    /// Every call that reads LCRs or changes a subscriber asks this first, since the layer sees only the method.
    pub fn may_act_as(&self, capture: &str, subscriber: &str) -> Result<()> {
        match self.role() {
            Role::Admin => Ok(()),
            Role::Subscriber { capture: own_capture, subscriber: own_name } => {
                if own_capture == capture && own_name == subscriber {
                    return Ok(());
                }
                Err(denied(format!(
                    "credential {:?} is only for subscriber {own_name:?} of capture {own_capture:?}",
                    self.name()
                ))
                .remedy("Use those names, or another credential"))
            }
            Role::Monitor => Err(denied(format!("credential {:?} has the monitor role", self.name()))
                .remedy("Use a credential with the subscriber or admin role")),
        }
    }

    /// For a call that only looks at a subscriber, which a monitor may do too.
    pub fn may_see(&self, capture: &str, subscriber: &str) -> Result<()> {
        if *self.role() == Role::Monitor { Ok(()) } else { self.may_act_as(capture, subscriber) }
    }
}

fn denied(cause: impl Into<String>) -> Error {
    Error::new(Class::PermissionDenied, Reason::PermissionDenied, cause)
}
