//! Which vectors are those of the source's container. All containers of a database share its redo.
//!
//! A vector names its container by id, and a record by UID. The id is given out again once a pluggable database is
//! gone. With shared undo, a pluggable database's transactions are logged under the root's id.

use crate::oracle::{
    context::Container,
    redo::{
        key::RecordKey,
        opcode::{self, layer},
        vector::{Vector, Vectors},
    },
};

const ROOT: u16 = 1;
/// The root has this UID, and a database without containers 0.
const ROOT_UID: u32 = 1;

pub enum Owner {
    Source,
    /// The source, as far as the id says. The builder has to compare the UID with what it has seen before.
    SourceById,
    /// A container that has only one of the source's id and UID.
    Impostor,
    /// An end in the root's undo that does not say whose it is. The builder knows if the source began it.
    UnknownEnd,
    Other,
}

pub struct ContainerFilter {
    container: Container,
    /// Vectors with the container's id need no closer look in records with this UID.
    trusted_uid: Option<u32>,
    /// The record that was last searched, and the pluggable database that one of its vectors names.
    searched: Option<(RecordKey, Option<u16>)>,
}

impl ContainerFilter {
    pub fn new(container: Container) -> Self {
        let uid = if container.id == ROOT { Some(ROOT_UID) } else { container.uid };
        Self { container: Container { uid, ..container }, trusted_uid: uid, searched: None }
    }

    /// Whether a vector is the source's, in the usual case. Ask [`Self::owner`] otherwise.
    #[inline(always)]
    pub fn is_plainly_source(&self, vector: &Vector<'_>, uid: u32) -> bool {
        self.container.id == 0 || (vector.container() == self.container.id && self.trusted_uid == Some(uid))
    }

    /// For a vector of the record that has this `uid`, `key` and these `vectors`.
    #[inline(never)]
    pub fn owner(&mut self, vector: &Vector<'_>, uid: u32, key: RecordKey, vectors: &Vectors<'_>) -> Owner {
        let source = self.container;
        let names_pluggable = uid > ROOT_UID;
        match vector.container() {
            // Not the root's own work, but that of a pluggable database which shares its undo.
            ROOT if source.id == ROOT && names_pluggable => Owner::Other,
            id if id == source.id && !names_pluggable => Owner::Source,
            id if id == source.id && source.uid.is_some() => Owner::Impostor,
            id if id == source.id => {
                self.trusted_uid = Some(uid);
                Owner::SourceById
            }
            ROOT if matches!(vector.opcode().0, layer::TRANSACTION | layer::MARKER) => {
                self.owner_in_root(vector, uid, key, vectors)
            }
            id if id > ROOT && names_pluggable && source.uid == Some(uid) => Owner::Impostor,
            _ => Owner::Other,
        }
    }

    fn owner_in_root(&mut self, vector: &Vector<'_>, uid: u32, key: RecordKey, vectors: &Vectors<'_>) -> Owner {
        let source = self.container;
        let (is_source, may_be_source) = match source.uid {
            Some(own) if uid > ROOT_UID => (uid == own, false),
            _ => {
                let named = self.pluggable_in(key, vectors);
                // The ids of transactions in shared undo do not collide, so it does no harm to know of another's.
                let is_open = named.is_none() || vector.opcode() == opcode::BEGIN;
                (named == Some(source.id), uid > ROOT_UID && is_open)
            }
        };
        match vector.opcode() {
            _ if is_source => Owner::Source,
            opcode::END => Owner::UnknownEnd,
            (layer::TRANSACTION, _) if may_be_source => Owner::Source,
            _ => Owner::Other,
        }
    }

    fn pluggable_in(&mut self, key: RecordKey, vectors: &Vectors<'_>) -> Option<u16> {
        if self.searched.is_none_or(|(searched, _)| searched != key) {
            let mut vectors = *vectors;
            let mut ids = std::iter::from_fn(|| vectors.take().ok()?).map(|vector| vector.container());
            self.searched = Some((key, ids.find(|id| *id > ROOT)));
        }
        self.searched?.1
    }
}
