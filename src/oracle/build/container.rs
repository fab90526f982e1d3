//! Notices when the source's container id comes to stand for another pluggable database.

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::dictionary::Facts,
};

pub struct ContainerWatch {
    id: u16,
    /// As the snapshot says, or else as the log has shown.
    pub uid: Option<u32>,
    snapshot_has_uid: bool,
    snapshot_scn: Scn,
}

impl ContainerWatch {
    /// `learned` is what the checkpoint holds.
    pub fn new(facts: &Facts, learned: Option<u32>) -> Self {
        Self {
            id: facts.container_id,
            uid: facts.container_uid.or(learned),
            snapshot_has_uid: facts.container_uid.is_some(),
            snapshot_scn: facts.scn,
        }
    }

    /// For a record that has the source's id or its UID.
    pub fn check(&mut self, id: u16, uid: u32, scn: Scn) -> Result<()> {
        if scn <= self.snapshot_scn {
            // The last one that had the id before the snapshot is the one that it was taken in.
            if !self.snapshot_has_uid {
                self.uid = Some(uid);
            }
            return Ok(());
        }
        let own = *self.uid.get_or_insert(uid);
        let cause = if own != uid {
            format!("container id {id} now belongs to another pluggable database, whose CON_UID is {uid} and not {own}")
        } else if id != self.id {
            format!("the pluggable database has been plugged in again, and has container id {id} and not {}", self.id)
        } else {
            return Ok(());
        };
        Err(Error::new(Class::FailedPrecondition, Reason::WrongDatabase, cause).remedy(
            "To capture the database as it is now, create a new source from a fresh snapshot, and copy the tables again",
        ))
    }
}
