//! One log line for each administrative or refused call: who, what, on which resource, and how it ended.

use std::{
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body as HttpBody, Frame};
use parking_lot::Mutex;
use prost_reflect::{DynamicMessage, Value};
use tonic::{Code, Status, body::Body};

use crate::grpc::request_size::{GRPC_PREFIX_BYTES, method_at};

/// Enough of a request to hold the names in it.
const KEPT_BYTES: usize = 4096;
/// The only fields that are logged, because others may hold column values, as a rule's condition does.
const NAMING_FIELDS: [&str; 6] = ["name", "source", "capture", "subscriber", "rule", "restricted"];

/// Writes its line when dropped, so that a call whose client went away is recorded too.
pub struct Audit {
    path: String,
    caller: String,
    peer: Option<SocketAddr>,
    request: Arc<Mutex<Vec<u8>>>,
    outcome: Code,
}

impl Audit {
    pub fn begin(path: &str, caller: &str, peer: Option<SocketAddr>) -> Self {
        Self {
            path: shortened(path),
            caller: caller.to_owned(),
            peer,
            request: Arc::default(),
            outcome: Code::Cancelled,
        }
    }

    /// Keeps the start of the request as the service reads it.
    pub fn watch(&self, body: Body) -> Body {
        Body::new(Watched { body, start: self.request.clone() })
    }

    pub fn end(mut self, outcome: Code) {
        self.outcome = outcome;
    }

    fn resource(&self) -> Option<String> {
        let mut message = DynamicMessage::new(method_at(&self.path)?.input());
        // A request that was cut short still yields the fields before the cut.
        let _ = prost::Message::merge(&mut message, self.request.lock().get(GRPC_PREFIX_BYTES..)?);
        Some(names(&message, "").join(" "))
    }
}

impl Drop for Audit {
    fn drop(&mut self) {
        tracing::info!(
            target: "audit",
            method = self.path.trim_start_matches('/'),
            resource = self.resource().unwrap_or_default(),
            caller = self.caller,
            peer = self.peer.map(|peer| peer.to_string()),
            outcome = ?self.outcome,
        );
    }
}

fn names(message: &DynamicMessage, prefix: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (field, value) in message.fields().filter(|(field, _)| NAMING_FIELDS.contains(&field.name())) {
        match value {
            Value::String(name) => found.push(format!("{prefix}{}={}", field.name(), shortened(name))),
            Value::Bool(on) => found.push(format!("{prefix}{}={on}", field.name())),
            Value::Message(inner) => found.extend(names(inner, &format!("{prefix}{}.", field.name()))),
            _ => {}
        }
    }
    found
}

fn shortened(text: &str) -> String {
    text.chars().take(128).collect()
}

struct Watched {
    body: Body,
    start: Arc<Mutex<Vec<u8>>>,
}

impl HttpBody for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame.iter().flatten().find_map(Frame::data_ref) {
            let mut start = self.start.lock();
            let room = KEPT_BYTES - start.len();
            start.extend(data.iter().take(room));
        }
        Poll::Ready(frame)
    }
}
