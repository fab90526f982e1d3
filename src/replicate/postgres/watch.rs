//! Tells a destination that is busy, or waits for a lock, from a connection that has fallen silent.

use std::{
    pin::pin,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::{sleep_until, timeout, timeout_at};
use tokio_postgres::{Client, error::SqlState};

use super::failure::refused;
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connect::connect,
    replicate::report::Reporter,
};

/// How often within the limit of silence a second connection asks what the first is doing.
const LOOKS: u32 = 6;

/// Tells a session from any other, also one that has its process id later.
const SESSION_ID: &str = "concat(pid, ' ', extract(epoch FROM backend_start))";

/// What the destination says of a session that does not answer.
enum Activity {
    Working,
    /// With the process ids of the sessions in its way.
    Blocked(String),
    /// It waits for us or is gone, or the destination cannot be reached at all.
    Silent,
}

/// The sessions that this process has given up for their silence. The destination may not know, and keep their locks.
static ABANDONED: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub struct Watch {
    url: String,
    password: Option<String>,
    limit: Duration,
    session: String,
    pub reporter: Reporter,
}

impl Watch {
    /// Also ends the abandoned sessions.
    pub async fn new(url: &str, password: Option<&str>, limit: Duration, client: &Client) -> Result<Self> {
        let mut watch = Self {
            url: url.to_owned(),
            password: password.map(str::to_owned),
            limit,
            session: String::new(),
            reporter: Reporter::default(),
        };
        let abandoned = ABANDONED.lock().clone();
        if !abandoned.is_empty() {
            let sql = format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                 WHERE {SESSION_ID} = ANY ($1) AND backend_start IS NOT NULL AND pid <> pg_backend_pid()"
            );
            watch.call(client.execute(&sql, &[&abandoned])).await?;
            ABANDONED.lock().retain(|session| !abandoned.contains(session));
        }
        let sql = format!("SELECT {SESSION_ID} FROM pg_stat_activity WHERE pid = pg_backend_pid()");
        watch.session = watch.call(client.query_one(&sql, &[])).await?.try_get(0).map_err(refused)?;
        Ok(watch)
    }

    /// As [`Self::wait`], for a call of the client.
    pub async fn call<T>(&self, answer: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.wait(answer).await?.map_err(refused)
    }

    /// Waits for an answer for as long as the destination is at work on it.
    pub async fn wait<T>(&self, answer: impl Future<Output = T>) -> Result<T> {
        let mut answer = pin!(answer);
        if let Ok(answer) = timeout(self.limit / LOOKS, &mut answer).await {
            return Ok(answer);
        }
        let outcome = tokio::select! {
                    biased;
                    answer = answer => Ok(answer),
                    error = Box::pin(self.until_silent()) => Err(error),
        };
        self.reporter.blocked(None);
        outcome
    }

    async fn until_silent(&self) -> Error {
        let interval = self.limit / LOOKS;
        let began = Instant::now();
        let mut deadline = began + self.limit - interval;
        let mut next_warning = began;
        while Instant::now() < deadline {
            let activity = timeout_at(deadline.into(), self.look()).await.unwrap_or(Activity::Silent);
            let now = Instant::now();
            let mut cause = None;
            if let Activity::Blocked(blockers) = &activity {
                let seconds = (interval + began.elapsed()).as_secs();
                cause =
                    Some(format!("waiting for a lock in the destination for {seconds} s, behind process {blockers}"));
            }
            if let Some(cause) = &cause
                && now >= next_warning
            {
                tracing::warn!("{cause}");
                next_warning = now + self.limit;
            }
            self.reporter.blocked(cause);
            if !matches!(activity, Activity::Silent) {
                deadline = now + self.limit;
            }
            sleep_until(deadline.min(now + interval).into()).await;
        }
        ABANDONED.lock().push(self.session.clone());
        let cause = format!("the destination has been silent for {} s", self.limit.as_secs_f32());
        Error::new(Class::Unavailable, Reason::DestinationUnavailable, cause)
    }

    async fn look(&self) -> Activity {
        let client = match connect(&self.url, self.password.as_deref()).await {
            Ok(client) => client,
            // It is there, though it has no room for another connection.
            Err(error) if error.sqlstate() == Some(SqlState::TOO_MANY_CONNECTIONS.code()) => return Activity::Working,
            Err(_) => return Activity::Silent,
        };
        let sql = format!(
            "SELECT array_to_string(pg_blocking_pids(pid), ', ') FROM pg_stat_activity
             WHERE {SESSION_ID} = $1 AND wait_event_type IS DISTINCT FROM 'Client'"
        );
        let row = client.query_opt(&sql, &[&self.session]).await.ok().flatten();
        match row.and_then(|row| row.try_get::<_, String>(0).ok()) {
            Some(blockers) if blockers.is_empty() => Activity::Working,
            Some(blockers) => Activity::Blocked(blockers),
            None => Activity::Silent,
        }
    }
}
