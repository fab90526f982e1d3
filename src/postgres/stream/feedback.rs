//! Status updates, from a thread of their own so that the server hears from us while the pipeline is paused.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use parking_lot::{Condvar, Mutex};

use crate::{lcr::Scn, pgclient::link::Link};

/// From 1970 to 2000, where PostgreSQL counts from.
pub const EPOCH_SECONDS: i64 = 946_684_800;
/// Well inside any sensible `wal_sender_timeout`.
const INTERVAL: Duration = Duration::from_millis(250);

pub struct Feedback {
    link: Arc<Link>,
    received: AtomicU64,
    /// What is durable, which the slot may advance to; `None` once the run is over.
    confirmed: Mutex<Option<Scn>>,
    changed: Condvar,
}

impl Feedback {
    pub fn new(link: Arc<Link>, confirmed: Scn) -> Self {
        Self { link, received: confirmed.into(), confirmed: Mutex::new(Some(confirmed)), changed: Condvar::new() }
    }

    pub fn note_received(&self, lsn: Scn) {
        self.received.fetch_max(lsn, Relaxed);
    }

    pub fn confirm(&self, lsn: Scn) {
        if let Some(confirmed) = self.confirmed.lock().as_mut().filter(|confirmed| **confirmed < lsn) {
            *confirmed = lsn;
            self.changed.notify_one();
        }
    }

    pub fn confirmed(&self) -> Scn {
        self.confirmed.lock().unwrap_or_default()
    }

    /// Answers the server's ping. With no flush position, a server that is shutting down goes by what was received,
    /// and does not wait for our disk.
    pub fn answer(&self) {
        self.send(0, false);
    }

    pub fn keep_sending(&self) {
        loop {
            let Some(lsn) = *self.confirmed.lock() else { return };
            // The reply tells how far the server has read, even while none of it is for us.
            self.send(lsn, true);
            let mut confirmed = self.confirmed.lock();
            if *confirmed == Some(lsn) {
                self.changed.wait_for(&mut confirmed, INTERVAL);
            }
        }
    }

    pub fn end(&self) {
        *self.confirmed.lock() = None;
        self.changed.notify_one();
    }

    fn send(&self, flushed: Scn, wants_reply: bool) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let mut message = b"d\0\0\0\x26r".to_vec();
        for field in
            [self.received.load(Relaxed), flushed, flushed, now.saturating_sub(EPOCH_SECONDS as u64 * 1_000_000)]
        {
            message.extend(field.to_be_bytes());
        }
        message.push(wants_reply.into());
        if self.link.send(&message).is_err() {
            // The reader then fails, once it has taken what did arrive.
            self.link.shut_down();
        }
    }
}
