//! Whether a subscriber's stream can continue from an instantiation SCN.
//!
//! An SCN is checked once, when it is first given. The stream then moves past it, so a client that keeps its own SCNs
//! and passes them to every Subscribe has to be recognized.

use std::{collections::HashSet, sync::Arc};

use prost::Message;
use ring::digest::{SHA256, digest};

use super::{
    Member, Subscribers,
    filter::{Instantiations, MAX_INSTANTIATIONS},
    record::{Acknowledgement, Registration},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{Position, Scn},
    proto::{Instantiation, SubscribeRequest},
    store::WriteBatch,
};

/// Those in use, and those of a copy that the client may not have committed.
const MAX_ACCEPTED: usize = 2 * MAX_INSTANTIATIONS;

/// Refuses an SCN below `passed_scn`, the last commit before the place where the stream begins.
pub fn check_reach<'a>(entries: impl IntoIterator<Item = &'a Instantiation>, passed_scn: Scn) -> Result<()> {
    let Some(entry) = entries.into_iter().find(|entry| entry.scn < passed_scn) else { return Ok(()) };
    let what = match (entry.object_owner.as_str(), entry.object_name.as_str()) {
        ("", _) => "every table".to_owned(),
        (owner, "") => format!("schema {owner:?}"),
        (owner, name) => format!("{owner:?}.{name:?}"),
    };
    let cause = format!(
        "the instantiation SCN of {what} is {}, but this subscriber's stream begins after SCN {passed_scn}, so the \
         commits between would be missing",
        entry.scn
    );
    Err(Error::new(Class::OutOfRange, Reason::InstantiationTooOld, cause).remedy(format!(
        "Copy again as of SCN {passed_scn} or later. Create the subscriber before the copy, so that it holds the queue"
    )))
}

impl Subscribers {
    /// Those of `entries` that the subscriber, which need not exist, has not given before.
    pub fn newly_given<'a>(&self, name: &str, entries: &'a [Instantiation]) -> Result<Vec<&'a Instantiation>> {
        Instantiations::new(entries)?;
        Ok(self.member(name).map_or_else(|_| entries.iter().collect(), |member| self.unseen(&member, entries)))
    }

    /// As [`Self::newly_given`]. A client that brings its position to an unused subscriber is carrying on from
    /// elsewhere, and its SCNs are history.
    pub fn newly_given_in<'a>(&self, request: &'a SubscribeRequest) -> Result<Vec<&'a Instantiation>> {
        self.check_identity(request)?;
        let is_used = |member: Member| member.acknowledged.time.is_some() || !member.registration.accepted.is_empty();
        if !request.after_position.trim().is_empty() && !self.member(&request.subscriber).is_ok_and(is_used) {
            return Ok(Vec::new());
        }
        self.newly_given(&request.subscriber, &request.instantiations)
    }

    pub(super) fn unseen<'a>(&self, member: &Member, entries: &'a [Instantiation]) -> Vec<&'a Instantiation> {
        if entries.is_empty() {
            return Vec::new();
        }
        let Registration { instantiations, accepted, .. } = &*member.registration;
        let stored = instantiations.iter().map(|entry| self.digest(entry));
        let seen: HashSet<u64> = stored.chain(accepted.iter().copied()).collect();
        entries.iter().filter(|entry| !seen.contains(&self.digest(entry))).collect()
    }

    /// Accepts the SCNs of a stream that begins after `after`, or refuses them.
    pub(super) fn admit(&self, request: &SubscribeRequest, after: &Position) -> Result<()> {
        let new = self.newly_given_in(request)?;
        let member = self.member(&request.subscriber)?;
        if !new.is_empty() {
            let passed_scn = match after.as_str().cmp(&member.acknowledged.position) {
                std::cmp::Ordering::Equal => member.acknowledged.scn,
                _ => self.locate(&after.clone().min(self.queue.end().position), &Acknowledgement::default())?.scn,
            };
            check_reach(new, passed_scn)?;
        }
        if self.unseen(&member, &request.instantiations).is_empty() {
            return Ok(());
        }
        self.remember(&request.subscriber, &request.instantiations)
    }

    /// Notes that the stream continues from `entries`.
    pub(super) fn remember(&self, name: &str, entries: &[Instantiation]) -> Result<()> {
        let latest: HashSet<u64> = entries.iter().map(|entry| self.digest(entry)).collect();
        let _alone = self.changing.write();
        self.check_open()?;
        let mut registration = Registration::clone(&self.member(name)?.registration);
        let accepted = &mut registration.accepted;
        accepted.retain(|digest| !latest.contains(digest));
        accepted.extend(entries.iter().map(|entry| self.digest(entry)));
        accepted.drain(..accepted.len().saturating_sub(MAX_ACCEPTED));
        self.store.commit(registration.put(&mut WriteBatch::default(), &self.capture_id, name))?;
        self.change_member(name, |member| member.registration = Arc::new(registration))
    }

    /// What one epoch's stream continued from, another's may not.
    fn digest(&self, entry: &Instantiation) -> u64 {
        let hash = digest(&SHA256, &[&self.epoch.to_be_bytes()[..], &entry.encode_to_vec()].concat());
        hash.as_ref().iter().take(8).fold(0, |digest, byte| digest << 8 | u64::from(*byte))
    }
}
