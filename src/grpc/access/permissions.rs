//! Which role may call which method. A method that is not named here is refused to everyone.

use super::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Even without a credential.
    Anyone,
    /// Any role. Where the request names a subscriber, the service checks it against the caller.
    AnyRole,
    Monitors,
    Subscribers,
    Admins,
}

impl Audience {
    /// `path` is that of a gRPC request: `/SERVICE/METHOD`.
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.strip_prefix('/')?.split_once('/')? {
            ("grpc.health.v1.Health", "Check" | "Watch") => Self::Anyone,
            (
                "grpc.reflection.v1.ServerReflection" | "grpc.reflection.v1alpha.ServerReflection",
                "ServerReflectionInfo",
            ) => Self::AnyRole,
            ("tailrace.v1.LcrService", method) => match method {
                "Subscribe" | "Acknowledge" | "CopyTables" | "DescribeTables" => Self::Subscribers,
                "ReportSubscriber" | "HoldSubscriber" | "InspectSource" => Self::Subscribers,
                "GetSubscriber" | "GetBacklog" => Self::AnyRole,
                "ListSubscribers" => Self::Monitors,
                "CreateSubscriber" | "UpdateSubscriber" | "DeleteSubscriber" => Self::Admins,
                _ => return None,
            },
            ("tailrace.v1.CaptureService", method) => match method {
                "GetServerInfo"
                | "GetSource"
                | "ListSources"
                | "ListDictionaryVersions"
                | "ListTables"
                | "GetCapture"
                | "ListCaptures"
                | "CheckCapture"
                | "ListRules"
                | "ExplainRules"
                | "ListPreparations" => Self::Monitors,
                "SetRestrictedMode"
                | "UploadDictionary"
                | "CreateSource"
                | "UpdateSource"
                | "DeleteSource"
                | "LoadDictionary"
                | "PruneDictionary"
                | "CreateCapture"
                | "UpdateCapture"
                | "StartCapture"
                | "StopCapture"
                | "DeleteCapture"
                | "CrosscheckCapture"
                | "AddRules"
                | "RemoveRules"
                | "PrepareInstantiation" => Self::Admins,
                _ => return None,
            },
            _ => return None,
        })
    }

    pub fn includes(self, role: &Role) -> bool {
        matches!(
            (self, role),
            (Self::Anyone | Self::AnyRole, _)
                | (_, Role::Admin)
                | (Self::Monitors, Role::Monitor)
                | (Self::Subscribers, Role::Subscriber { .. })
        )
    }

    pub fn roles(self) -> &'static str {
        match self {
            Self::Anyone | Self::AnyRole => "any",
            Self::Monitors => "the monitor or admin",
            Self::Subscribers => "the subscriber or admin",
            Self::Admins => "the admin",
        }
    }
}

/// The calls that a subscriber repeats for as long as it runs or waits are left out of the audit log.
pub fn is_audited(path: &str) -> bool {
    let is_repeated = ["/Acknowledge", "/ReportSubscriber", "/GetBacklog"].iter().any(|call| path.ends_with(call));
    path.starts_with("/tailrace.") && !is_repeated
}
