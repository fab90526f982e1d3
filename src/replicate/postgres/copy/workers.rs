//! The further connections of a parallel copy. None may outlive the session that holds the subscriber's lock, or it
//! could commit rows into a table that its successor has begun again.

use crate::{
    error::{Class, Error, Reason, Result},
    replicate::{
        self,
        postgres::{Options, database::Database, failure::refused},
    },
};

/// The advisory lock that workers share.
const KEY: &str = "hashtextextended('tailrace copy ' || $1 || '/' || $2, 0)";
/// Tells a session from a later one with its process id.
const SESSION: &str = "pid || ' ' || extract(epoch FROM backend_start)";
const TAKE_ROLE: &str =
    "SELECT set_config('session_replication_role', $1, false) WHERE current_setting('session_replication_role') <> $1";

pub async fn open(main: &mut Database, options: &Options) -> Result<Database> {
    let replicate::Options { capture, subscriber, .. } = &options.stream;
    let sql = format!(
        "SELECT {SESSION}, current_setting('session_replication_role') FROM pg_stat_activity WHERE pid = pg_backend_pid()"
    );
    let own = main.query(&sql, &[]).await?.pop().ok_or_else(|| Error::internal("a session does not see itself"))?;
    let (session, role): (&str, &str) = (own.try_get(0).map_err(refused)?, own.try_get(1).map_err(refused)?);
    let mut worker = Database::connect(&options.url, options.password.as_deref(), options.silence_limit).await?;
    worker.watch.reporter = options.stream.reporter.clone();
    worker.query(TAKE_ROLE, &[&role]).await?;
    worker.query(&format!("SELECT pg_advisory_lock_shared({KEY})"), &[capture, subscriber]).await?;
    // In this order: a successor that comes after the check finds the lock.
    if worker.query(&format!("SELECT FROM pg_stat_activity WHERE {SESSION} = $1"), &[&session]).await?.is_empty() {
        let cause = "a further connection to the destination does not see the first";
        return Err(Error::new(Class::Unavailable, Reason::DestinationUnavailable, cause));
    }
    Ok(worker)
}

/// Ends the workers of an earlier session, and waits until they have gone.
pub async fn end_orphans(database: &mut Database, options: &replicate::Options) -> Result<()> {
    let replicate::Options { capture, subscriber, .. } = options;
    let terminate = format!(
        "SELECT pg_terminate_backend(pid) FROM pg_locks
         WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) = {KEY} AND objsubid = 1
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
    );
    // Those of another user cannot be ended, and go when they notice that their client has.
    let _ = database.query(&terminate, &[capture, subscriber]).await;
    database.query(&format!("SELECT pg_advisory_xact_lock({KEY})"), &[capture, subscriber]).await.map(drop)
}
