//! Subscribers as resources: create, describe, update and delete.

use std::{sync::Arc, time::SystemTime};

use super::{
    Member, Subscribers,
    continuity::check_reach,
    filter::Instantiations,
    record::{self, Acknowledgement, Registration},
};
use crate::{
    error::{Class, Error, Reason, Result},
    proto::{Instantiation, Subscriber},
    store::WriteBatch,
};

pub const MAX_SUBSCRIBERS: usize = 1000;
const MAX_NAME_BYTES: usize = 128;

pub fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.@".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    let shown = &name[..name.floor_char_boundary(MAX_NAME_BYTES)];
    Err(Error::invalid(format!("{shown:?} is not a subscriber's name"))
        .remedy(format!("Use 1 to {MAX_NAME_BYTES} letters, digits and the signs _ - . @")))
}

impl Subscribers {
    pub fn create(&self, name: &str, instantiations: Vec<Instantiation>) -> Result<Subscriber> {
        check_name(name)?;
        let registration =
            Registration { create_time: Some(SystemTime::now().into()), instantiations, ..Default::default() };
        let mut member = Member::new(registration, Acknowledgement::default())?;
        let _alone = self.changing.write();
        self.check_open()?;
        self.check_room_for(name)?;
        // Nothing may be deleted between finding the queue's start and holding it.
        self.queue.release(0);
        let stored = self.queue.start().and_then(|start| {
            check_reach(&member.registration.instantiations, start.commit_scn)?;
            let position = start.position.to_string();
            let scn = start.commit_scn;
            member.acknowledged =
                Acknowledgement { epoch: self.epoch, position, scn, offset: start.offset, ..Default::default() };
            let mut batch = WriteBatch::default();
            member.registration.put(&mut batch, &self.capture_id, name);
            self.store.commit(member.acknowledged.put(&mut batch, &self.capture_id, name))?;
            self.members.lock().insert(name.to_owned(), member);
            Ok(())
        });
        self.release();
        stored.and_then(|()| self.get(name))
    }

    fn check_room_for(&self, name: &str) -> Result<()> {
        let members = self.members.lock();
        if members.contains_key(name) {
            let cause = format!("the capture has a subscriber {name:?} already");
            return Err(Error::new(Class::AlreadyExists, Reason::SubscriberExists, cause));
        }
        if members.len() >= MAX_SUBSCRIBERS {
            let cause = format!("the capture has {MAX_SUBSCRIBERS} subscribers, which is the limit");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManySubscribers, cause).remedy("Delete one"));
        }
        Ok(())
    }

    /// Runs `work` for a subscriber, which is created first if that is asked for and needed. A subscriber that was
    /// created for work that fails is removed again, since it would hold the queue.
    pub(super) fn with_subscriber<T>(&self, name: &str, create: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let created = match (create && self.member(name).is_err()).then(|| self.create(name, Vec::new())) {
            Some(Err(error)) if error.reason() != Reason::SubscriberExists => return Err(error),
            outcome => matches!(outcome, Some(Ok(_))),
        };
        work().inspect_err(|_| {
            let is_unused = self.get(name).is_ok_and(|subscriber| !subscriber.connected);
            if created
                && is_unused
                && let Err(error) = self.delete(name)
            {
                tracing::warn!("cannot remove the unused subscriber {name}: {error}");
            }
        })
    }

    /// Does not block.
    pub fn get(&self, name: &str) -> Result<Subscriber> {
        Ok(self.describe(name, &self.member(name)?))
    }

    /// As [`Self::get`], and reads the queue for the lag.
    pub fn get_with_lag(&self, name: &str) -> Result<Subscriber> {
        Ok(Subscriber { lag_seconds: self.lag_seconds(name), ..self.get(name)? })
    }

    /// In order. Does not block.
    pub fn names(&self) -> Vec<String> {
        self.members.lock().keys().cloned().collect()
    }

    /// Replaces the instantiation SCNs. An empty `etag` matches any.
    pub fn update(&self, name: &str, etag: &str, instantiations: Vec<Instantiation>) -> Result<Subscriber> {
        self.instantiate(name, |member| {
            if etag.is_empty() || etag == member.etag() {
                check_reach(self.unseen(member, &instantiations), member.acknowledged.scn)?;
                return Ok(instantiations);
            }
            Err(Error::new(
                Class::Conflict,
                Reason::StaleEtag,
                format!("subscriber {name:?} has changed since it was read"),
            )
            .remedy("Read it again"))
        })?;
        self.get(name)
    }

    pub(super) fn instantiate(
        &self,
        name: &str,
        choose: impl FnOnce(&Member) -> Result<Vec<Instantiation>>,
    ) -> Result<()> {
        let _alone = self.changing.write();
        self.check_open()?;
        let member = self.member(name)?;
        let Registration { create_time, revision, ref accepted, .. } = *member.registration;
        let instantiations = choose(&member)?;
        let accepted = accepted.clone();
        let registration = Registration { create_time, instantiations, revision: revision + 1, accepted };
        let instantiations = Arc::new(Instantiations::new(&registration.instantiations)?);
        self.store.commit(registration.put(&mut WriteBatch::default(), &self.capture_id, name))?;
        self.change_member(name, |member| {
            member.registration = Arc::new(registration);
            member.instantiations = instantiations;
        })
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        let _alone = self.changing.write();
        self.check_open()?;
        self.member(name)?;
        self.store.commit(record::delete(&mut WriteBatch::default(), &self.capture_id, name))?;
        if let Some(member) = self.members.lock().remove(name) {
            let cause = format!("subscriber {name:?} was deleted");
            member.disconnect(Error::new(Class::NotFound, Reason::SubscriberNotFound, cause));
        }
        self.release();
        Ok(())
    }

    fn describe(&self, name: &str, member: &Member) -> Subscriber {
        Subscriber {
            name: name.to_owned(),
            instantiations: member.registration.instantiations.clone(),
            acknowledged_position: member.acknowledged.position.clone(),
            acknowledged_scn: member.acknowledged.scn,
            backlog_bytes: self.queue.bytes_from(member.acknowledged.offset),
            connected: member.connection.strong_count() > 0,
            create_time: member.registration.create_time,
            acknowledge_time: member.acknowledged.time,
            etag: member.etag(),
            lag_seconds: None,
            report: member.report.as_deref().map(super::report::describe),
        }
    }
}

impl Member {
    fn etag(&self) -> String {
        let created = self.registration.create_time.unwrap_or_default();
        format!("{:x}-{:x}-{}", created.seconds, created.nanos, self.registration.revision)
    }
}
