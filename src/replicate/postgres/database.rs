//! The session on the destination: its settings, its transaction, and the pipeline of statements.

use std::{
    cell::RefCell,
    collections::{HashMap, VecDeque},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::{
    FutureExt, SinkExt,
    future::{self, LocalBoxFuture},
};
use tokio::task::JoinSet;
use tokio_postgres::{Client, CopyInSink, Row, Statement, types::ToSql};

use super::{
    Options,
    failure::{conflict, refused},
    statement::{Change, Sql},
};
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connect::connect,
    replicate,
};

/// The tag comes first, so that a capture of the destination knows the transaction for ours and does not send it back.
const BEGIN: &str = "BEGIN; SELECT pg_logical_emit_message(true, 'tailrace.tag', 'apply')";

/// Nobody's functions stand in for the built-in ones, no policy hides rows, a commit is durable before it is
/// acknowledged, and the session of a dead process soon lets go of its locks. A generic plan takes an array for a short
/// one, and so finds its rows through the index.
const SETTINGS: &str = "
    SET search_path = pg_catalog, pg_temp; SET row_security = off; SET client_min_messages = warning;
    SET plan_cache_mode = force_generic_plan; SET random_page_cost = 1.1; SET jit = off;
    SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config(name, '0', false) FROM pg_settings WHERE name IN ('idle_session_timeout', 'transaction_timeout')";

const MOST_IN_FLIGHT: usize = 1024;
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;
const MOST_PREPARED: usize = 2000;
/// Long enough for the session of a killed predecessor to end.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

pub struct Database {
    client: Arc<Client>,
    prepared: HashMap<String, Statement>,
    in_flight: VecDeque<InFlight>,
    bytes_in_flight: usize,
    sent_count: u64,
    in_transaction: bool,
    /// The position of the last change that failed, in this session or an earlier one. Sent again, it is sent alone,
    /// so that its row can be looked at.
    suspect: Rc<RefCell<String>>,
}

struct InFlight {
    row_count: LocalBoxFuture<'static, Result<u64>>,
    bytes: usize,
    expected: Expected,
}

/// What a statement has to count.
enum Expected {
    Anything,
    /// The one row of this change.
    Change(Box<Change>),
    Rows(usize),
}

impl Database {
    /// Connects, and takes the lock that lets only one process apply for a subscriber.
    pub async fn open(options: &Options, is_first: bool, suspect: Rc<RefCell<String>>) -> Result<Self> {
        let client = connect(&options.url, options.password.as_deref()).await.map_err(|e| e.at("the destination"))?;
        client.batch_execute(SETTINGS).await.map_err(refused)?;
        // Not every platform has it.
        let _ = client.batch_execute("SET client_connection_check_interval = 1000").await;
        if client.batch_execute("SET session_replication_role = replica").await.is_err() && is_first {
            tracing::warn!(
                "the destination's triggers and cascading foreign keys will fire on applied rows. To prevent that: \
                 GRANT SET ON PARAMETER session_replication_role TO the user"
            );
        }
        lock(&client, options).await?;
        Ok(Self {
            client: Arc::new(client),
            prepared: HashMap::new(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            sent_count: 0,
            in_transaction: false,
            suspect,
        })
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.settle().await?;
        if std::mem::take(&mut self.in_transaction) {
            self.client.batch_execute("COMMIT").await.map_err(refused)?;
        }
        Ok(())
    }

    /// Reads, after all that has been sent. It begins no transaction.
    pub async fn query(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.settle().await?;
        let statement = self.prepare(sql).await?;
        self.client.query(&statement, parameters).await.map_err(refused)
    }

    /// Writes, after all that has been sent, and gives the number of rows.
    pub async fn execute(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        self.begin().await?;
        self.settle().await?;
        let statement = self.prepare(sql).await?;
        self.client.execute(&statement, parameters).await.map_err(refused)
    }

    /// Runs one DDL statement.
    pub async fn define(&mut self, sql: &str) -> Result<()> {
        self.begin().await?;
        self.settle().await?;
        self.client.execute(sql, &[]).await.map(drop).map_err(refused)
    }

    /// A prepared statement keeps the parameter types that it had, whatever becomes of the columns.
    pub fn forget_prepared(&mut self) {
        self.prepared.clear();
    }

    /// Nothing else may be sent until the sink is finished.
    pub async fn copy_in(&mut self, sql: &str) -> Result<CopyInSink<Bytes>> {
        self.begin().await?;
        self.settle().await?;
        self.client.copy_in(sql).await.map_err(refused)
    }

    /// Sends a statement without waiting for its answer, whose failure some later call reports.
    pub async fn send(&mut self, sql: Sql, change: Option<Change>) -> Result<()> {
        let is_suspect = change.as_ref().is_some_and(|change| change.position == *self.suspect.borrow());
        self.enqueue(sql, change.map_or(Expected::Anything, |change| Expected::Change(Box::new(change)))).await?;
        if is_suspect { self.settle().await } else { self.keep_within_bounds().await }
    }

    /// As [`Self::send`], for a statement that must count `row_count` rows. The caller bounds what is in flight.
    pub async fn send_set(&mut self, sql: Sql, row_count: usize) -> Result<()> {
        self.enqueue(sql, Expected::Rows(row_count)).await
    }

    /// As [`Self::send_set`], for a COPY with its data.
    pub async fn send_copy(&mut self, sql: &str, data: Vec<u8>, row_count: usize) -> Result<()> {
        self.make_ready(sql).await?;
        let statement = self.prepare(sql).await?;
        let (client, bytes) = (self.client.clone(), data.len());
        let mut copy = Box::pin(async move {
            let mut sink = Box::pin(client.copy_in::<_, Bytes>(&statement).await?);
            sink.send(data.into()).await?;
            sink.as_mut().finish().await
        });
        let answer = match copy.as_mut().now_or_never() {
            Some(early) => future::ready(early.map_err(refused)).boxed_local(),
            // The data has to follow when the destination asks for it, while this thread reads the next changes.
            None => {
                let mut task = JoinSet::new();
                task.spawn(copy);
                async move { task.join_all().await.remove(0).map_err(refused) }.boxed_local()
            }
        };
        self.push(InFlight { row_count: answer, bytes, expected: Expected::Rows(row_count) });
        Ok(())
    }

    async fn enqueue(&mut self, sql: Sql, expected: Expected) -> Result<()> {
        self.make_ready(&sql.text).await?;
        let statement = self.prepare(&sql.text).await.map_err(|error| expected.blame(error))?;
        let mut bytes = sql.parameters.iter().map(|parameter| parameter.bytes().len()).sum::<usize>();
        if let Expected::Change(change) = &expected {
            bytes += change.size();
        }
        let client = self.client.clone();
        let mut row_count =
            async move { client.execute_raw(&statement, sql.parameters).await.map_err(refused) }.boxed_local();
        // The first poll queues the request, which fixes the order of the statements.
        if let Some(early) = row_count.as_mut().now_or_never() {
            row_count = future::ready(early).boxed_local();
        }
        self.push(InFlight { row_count, bytes, expected });
        Ok(())
    }

    async fn make_ready(&mut self, sql: &str) -> Result<()> {
        self.begin().await?;
        if !self.prepared.contains_key(sql) {
            // After an earlier failure, preparing would only say that the transaction is aborted.
            self.settle().await?;
        }
        Ok(())
    }

    fn push(&mut self, statement: InFlight) {
        self.bytes_in_flight += statement.bytes;
        self.sent_count += 1;
        self.in_flight.push_back(statement);
    }

    pub async fn keep_within_bounds(&mut self) -> Result<()> {
        if self.in_flight.len() > MOST_IN_FLIGHT || self.bytes_in_flight > MOST_BYTES_IN_FLIGHT {
            while self.in_flight.len() > MOST_IN_FLIGHT / 2 || self.bytes_in_flight > MOST_BYTES_IN_FLIGHT / 2 {
                self.receive().await?;
            }
        }
        Ok(())
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn sent_count(&self) -> u64 {
        self.sent_count
    }

    /// Waits for the answer to everything sent.
    pub async fn settle(&mut self) -> Result<()> {
        self.settle_up_to(self.sent_count).await
    }

    /// Waits for the answers to what had been sent at an earlier [`Self::sent_count`].
    pub async fn settle_up_to(&mut self, sent_count: u64) -> Result<()> {
        while self.in_flight.len() as u64 > self.sent_count - sent_count {
            self.receive().await?;
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        let Some(InFlight { row_count, bytes, expected }) = self.in_flight.pop_front() else { return Ok(()) };
        self.bytes_in_flight -= bytes;
        let error = match (row_count.await, &expected) {
            (Ok(_), Expected::Anything) | (Ok(1), Expected::Change(_)) => return Ok(()),
            (Ok(count), Expected::Rows(rows)) if count == *rows as u64 => return Ok(()),
            (Ok(count), Expected::Rows(rows)) => conflict(&format!("a batch found {count} rows, and not {rows}")),
            (Ok(0), Expected::Change(change)) => conflict(self.explain_miss(change).await),
            (Ok(_), Expected::Change(_)) => conflict("more than one row has this key"),
            (Err(error), _) => error,
        };
        if let Expected::Change(change) = &expected {
            self.suspect.borrow_mut().clone_from(&change.position);
        }
        Err(expected.blame(error))
    }

    async fn explain_miss(&self, change: &Change) -> &'static str {
        let Some(probe) = change.probe() else { return change.miss_without_key() };
        // Later statements may have changed the row, and tokio-postgres can wait for ever behind their unread answers.
        let row_count = match self.in_flight.is_empty() {
            true => self.client.execute_raw(probe.text.as_str(), probe.parameters).await.ok(),
            false => None,
        };
        match row_count {
            Some(0) => "the row is missing",
            Some(_) => "the row's values differ from the old values in the source",
            None => "the row is missing, or its values differ from the old values in the source",
        }
    }

    async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.client.batch_execute(BEGIN).await.map_err(refused)?;
        }
        Ok(())
    }

    async fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        if self.prepared.len() >= MOST_PREPARED {
            self.forget_prepared();
        }
        let statement = self.client.prepare(sql).await.map_err(refused)?;
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Expected {
    fn blame(&self, error: Error) -> Error {
        if let Self::Change(change) = self { change.blame(error) } else { error }
    }
}

async fn lock(client: &Client, options: &Options) -> Result<()> {
    const TRY: &str = "SELECT pg_try_advisory_lock(hashtextextended('tailrace apply ' || $1 || '/' || $2, 0))";
    let replicate::Options { capture, subscriber, .. } = &options.stream;
    let start = Instant::now();
    while !client.query_one(TRY, &[capture, subscriber]).await.and_then(|row| row.try_get(0)).map_err(refused)? {
        if start.elapsed() > LOCK_PATIENCE {
            let cause = format!("another process is already applying {capture} here as subscriber {subscriber}");
            return Err(Error::new(Class::Unavailable, Reason::ApplyRunning, cause).remedy("Stop it first"));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
