//! Tells a dead connection from a server that is merely slow to answer.
//!
//! When a connection has been silent for a while, a second one asks the server what the first one's backend is doing.
//! A backend that works, or waits for a lock, is waited for. Otherwise the deadline runs out.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::failure::unavailable;
use crate::error::Result;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const PROBES_PER_DEADLINE: u32 = 6;

/// Runs a query on a connection of its own, and returns the first value, if there is one.
pub type Ask = Arc<dyn Fn(&str) -> Result<Option<String>> + Send + Sync>;

/// What a silent connection is waiting for, in words; empty while it hears from the server.
pub type WaitingFor = Arc<Mutex<String>>;

/// The server's process at the other end of a connection.
pub struct Backend {
    pub pid: u32,
    pub connected: Instant,
    pub ask: Ask,
}

impl Backend {
    /// SQL for its row in pg_stat_activity. A process that has taken over its pid began later.
    fn activity(&self) -> String {
        format!(
            "pg_stat_activity a WHERE a.pid = {} AND a.usename = session_user \
             AND a.backend_start <= clock_timestamp() - interval '1 ms' * {}",
            self.pid,
            self.connected.elapsed().as_millis().saturating_sub(500)
        )
    }

    /// Finds no row if it is gone, an empty value if it has answered or waits for us, and otherwise what holds it up.
    fn probe(&self, silence: Duration) -> Option<JoinHandle<Result<Option<String>>>> {
        // A walsender answers each status update that it reads, and reply_time is by our own clock.
        let silent_since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(silence / 2);
        let sql = format!(
            "SELECT CASE \
               WHEN wait_event_type = 'Lock' THEN 'a lock that is held by backend ' || array_to_string(pg_blocking_pids(pid), ', ') \
               WHEN wait_event_type IN ('Client', 'Activity') OR starts_with(state, 'idle') THEN '' \
               WHEN EXISTS (SELECT FROM pg_stat_replication r WHERE r.pid = a.pid AND reply_time > to_timestamp({})) THEN '' \
               ELSE 'backend ' || pid || ', which is busy' END FROM {}",
            silent_since.as_secs_f64(),
            self.activity()
        );
        self.ask_aside(sql)
    }

    /// Frees its slot and its locks, which it would keep until it noticed the dead connection itself.
    fn terminate(&self) {
        self.ask_aside(format!("SELECT pg_terminate_backend(pid) FROM {}", self.activity()));
    }

    fn ask_aside(&self, sql: String) -> Option<JoinHandle<Result<Option<String>>>> {
        let ask = Arc::clone(&self.ask);
        thread::Builder::new().name("probe".to_owned()).spawn(move || ask(&sql)).ok()
    }
}

/// Counts only the time spent waiting for the server, so a reader that pauses does not run into the deadline.
pub struct Silence {
    deadline: Duration,
    /// `None` while logging in, and for a probe's own connection.
    backend: Option<Backend>,
    length: Duration,
    /// What `length` was when the backend was last known to be at work, and when it was last probed.
    vouched_for: Duration,
    probed: Duration,
    probe: Option<JoinHandle<Result<Option<String>>>>,
    /// What holds the backend up, by the last probe.
    obstacle: String,
    pub waiting_for: WaitingFor,
}

impl Silence {
    pub fn new(deadline: Duration) -> Self {
        Self {
            deadline,
            backend: None,
            length: Duration::ZERO,
            vouched_for: Duration::ZERO,
            probed: Duration::ZERO,
            probe: None,
            obstacle: String::new(),
            waiting_for: WaitingFor::default(),
        }
    }

    pub fn watching(backend: Backend, connect_timeout: Duration) -> Self {
        Self { backend: Some(backend), ..Self::new(LONGEST_SILENCE.min(3 * connect_timeout)) }
    }

    pub fn end(&mut self) {
        if self.probed > Duration::ZERO {
            self.waiting_for.lock().clear();
            self.obstacle.clear();
            self.probe = None;
        }
        self.length = Duration::ZERO;
        self.vouched_for = Duration::ZERO;
        self.probed = Duration::ZERO;
    }

    /// Fails once the connection has to be given up.
    pub fn extend(&mut self, waited: Duration) -> Result<()> {
        self.length += waited;
        let is_gone = self.collect_probe();
        if is_gone || self.length - self.vouched_for >= self.deadline {
            self.backend.iter().for_each(Backend::terminate);
            return Err(unavailable(format!("no answer for {} s", self.length.as_secs())));
        }
        if let Some(backend) = &self.backend
            && self.probe.is_none()
            && self.length - self.probed >= self.deadline / PROBES_PER_DEADLINE
        {
            self.probe = backend.probe(self.length);
            self.probed = self.length;
        }
        if self.probed > Duration::ZERO {
            let what = if self.obstacle.is_empty() { "an answer" } else { &self.obstacle };
            *self.waiting_for.lock() = format!("{what}: PostgreSQL has been silent for {} s", self.length.as_secs());
        }
        Ok(())
    }

    /// True if a probe has found the backend gone.
    fn collect_probe(&mut self) -> bool {
        let Some(probe) = self.probe.take_if(|probe| probe.is_finished()) else { return false };
        match probe.join() {
            Ok(Ok(None)) => return true,
            Ok(Ok(Some(obstacle))) if !obstacle.is_empty() => {
                if obstacle != self.obstacle {
                    tracing::warn!(
                        "PostgreSQL has not answered for {} s: waiting for {obstacle}",
                        self.length.as_secs()
                    );
                }
                self.vouched_for = self.length;
                self.obstacle = obstacle;
            }
            _ => self.obstacle.clear(),
        }
        false
    }
}
