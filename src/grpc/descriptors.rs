//! The API's own description, for whatever handles messages by reflection.

use std::sync::LazyLock;

use prost_reflect::DescriptorPool;

use crate::proto;

pub fn pool() -> &'static DescriptorPool {
    static POOL: LazyLock<DescriptorPool> =
        LazyLock::new(|| DescriptorPool::decode(proto::DESCRIPTORS).expect("the build script wrote valid descriptors"));
    &POOL
}
