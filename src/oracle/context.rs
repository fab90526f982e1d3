//! What a change is decoded and judged with, as the builder publishes it to the preparers.

use std::sync::Arc;

use parking_lot::Mutex;

use super::dictionary::{Dictionary, Object};
use crate::pipeline::{RuleVersion, Tolerance};

pub struct Context {
    pub dictionary: Dictionary,
    /// The versions that an open or a future transaction can have, oldest first. Nearly always just one.
    pub rules: Arc<[RuleVersion]>,
    pub tolerance: Arc<Tolerance>,
    pub container_id: u16,
}

pub type SharedContext = Arc<Mutex<Arc<Context>>>;

/// An object id or a data object id, which are numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKey {
    Object(u32),
    Segment(u32),
}

impl Context {
    pub fn look_up(&self, key: ObjectKey) -> Object<'_> {
        match key {
            ObjectKey::Object(id) => self.dictionary.object(id),
            ObjectKey::Segment(id) => self.dictionary.segment(id),
        }
    }

    /// Whether changes to these objects that were prepared with `earlier` would come out the same now.
    pub fn agrees_with(&self, earlier: &Self, objects: &[ObjectKey]) -> bool {
        let is_same = |key: &ObjectKey| match (self.look_up(*key), earlier.look_up(*key)) {
            (Object::Unknown, Object::Unknown) | (Object::Other, Object::Other) => true,
            (Object::Table(a), Object::Table(b))
            | (Object::System(a), Object::System(b))
            | (Object::LobSegment(a), Object::LobSegment(b))
            | (Object::LobIndex(a), Object::LobIndex(b)) => Arc::ptr_eq(a, b),
            _ => false,
        };
        Arc::ptr_eq(&self.rules, &earlier.rules) && objects.iter().all(is_same)
    }
}
