//! What a change is decoded and judged with, as the builder publishes it to the preparers.

use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::dictionary::{Dictionary, Object};
use crate::{
    lcr::Scn,
    pipeline::{RuleVersion, Tolerance},
    rules::Rules,
};

pub struct Context {
    pub dictionary: Dictionary,
    /// The versions that an open or a future transaction can have, oldest first. Nearly always just one.
    pub rules: Arc<[RuleVersion]>,
    pub tolerance: Arc<Tolerance>,
    pub container: Container,
}

/// The container that the snapshot was taken in.
#[derive(Clone, Copy)]
pub struct Container {
    /// 0 outside a container database.
    pub id: u16,
    /// `None` if the snapshot does not say.
    pub uid: Option<u32>,
}

pub type SharedContext = Arc<Mutex<Arc<Context>>>;

/// An object id or a data object id, which are numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ObjectKey {
    Object(u32),
    Segment(u32),
}

impl ObjectKey {
    pub fn look_up(self, dictionary: &Dictionary) -> Object<'_> {
        match self {
            Self::Object(id) => dictionary.object(id),
            Self::Segment(id) => dictionary.segment(id),
        }
    }
}

impl Context {
    /// The version that applies to a transaction that began at this SCN, or before the first log.
    pub fn rules_at(&self, begin_scn: Option<Scn>) -> &Arc<Rules> {
        &self.rules[RuleVersion::index_at(&self.rules, begin_scn.unwrap_or(0))].rules
    }

    /// Whether changes to these objects that were prepared with `earlier` would come out the same now.
    pub fn agrees_with(&self, earlier: &Self, objects: &[ObjectKey]) -> bool {
        let is_same = |key: &ObjectKey| match (key.look_up(&self.dictionary), key.look_up(&earlier.dictionary)) {
            (Object::Unknown, Object::Unknown) | (Object::Other, Object::Other) => true,
            (Object::Table(a), Object::Table(b))
            | (Object::System(a), Object::System(b))
            | (Object::LobSegment(a), Object::LobSegment(b))
            | (Object::LobIndex(a), Object::LobIndex(b)) => Arc::ptr_eq(a, b),
            _ => false,
        };
        std::ptr::eq(self, earlier) || (Arc::ptr_eq(&self.rules, &earlier.rules) && objects.iter().all(is_same))
    }
}
