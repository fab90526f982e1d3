//! The messages and services of the `tailrace.v1` package.
//!
//! Later releases add fields to messages and variants to enums and oneofs. Code keeps compiling if it ends each
//! message literal with `..Default::default()` and each message pattern with `..`.
#![allow(clippy::large_enum_variant, clippy::doc_lazy_continuation, reason = "generated code")]

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

tonic::include_proto!("tailrace.v1");

/// The package's encoded `FileDescriptorSet`, with its imports and comments.
pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The API's own description, for whatever handles messages by reflection.
pub(crate) fn descriptor_pool() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).expect("the build script wrote valid descriptors"));
    &POOL
}

impl Outcomes {
    /// Each outcome with its name, for metrics and for people. `open` is left out, since it is a level.
    pub(crate) fn named(&self) -> [(&'static str, u64); 10] {
        [
            ("delivered", self.delivered),
            ("undone", self.undone),
            ("filtered", self.filtered),
            ("moved", self.moved),
            ("not_ours", self.not_ours),
            ("unknown_object", self.unknown_object),
            ("no_value_changed", self.no_value_changed),
            ("skipped", self.skipped),
            ("outside_stream", self.outside_stream),
            ("aborted", self.aborted),
        ]
    }
}
