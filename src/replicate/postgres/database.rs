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
    conflicts::{Conflict, miscount},
    failure::{conflict, refused, refused_row},
    statement::{Change, Sql},
    watch::Watch,
};
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connect::connect,
    proto::CommandType,
    replicate,
};

/// The tag comes first, so that a capture of the destination knows the transaction for ours and does not send it back.
const BEGIN: &str = "BEGIN; SELECT pg_logical_emit_message(true, 'tailrace.tag', 'apply')";

/// Nobody's functions stand in for the built-in ones, no policy hides rows, a commit is durable before it is
/// acknowledged, and the session of a dead process soon lets go of its locks. A generic plan takes an array for a short
/// one, and so finds its rows through the index.
const SETTINGS: &str = "
    SET search_path = pg_catalog, pg_temp; SET row_security = off; SET client_min_messages = warning;
    SET plan_cache_mode = force_generic_plan; SET random_page_cost = 1.1; SET jit = off; SET quote_all_identifiers = off;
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
    /// Every wait for the client goes through this.
    pub watch: Watch,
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
    row_count: LocalBoxFuture<'static, Result<u64, tokio_postgres::Error>>,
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
        let mut database = Self::connect(&options.url, options.password.as_deref(), options.silence_limit).await?;
        if !database.try_setting("SET session_replication_role = replica").await? && is_first {
            tracing::warn!(
                "the destination's triggers and cascading foreign keys will fire on applied rows. To prevent that: \
                 GRANT SET ON PARAMETER session_replication_role TO the user"
            );
        }
        lock(&mut database, options).await?;
        database.suspect = suspect;
        database.watch.reporter = options.stream.reporter.clone();
        Ok(database)
    }

    pub async fn connect(url: &str, password: Option<&str>, silence_limit: Duration) -> Result<Self> {
        let client = connect(url, password).await.map_err(|error| error.at("the destination"))?;
        let watch = Watch::new(url, password, silence_limit, &client).await?;
        watch.call(client.batch_execute(SETTINGS)).await?;
        let database = Self {
            client: Arc::new(client),
            watch,
            prepared: HashMap::new(),
            in_flight: VecDeque::new(),
            bytes_in_flight: 0,
            sent_count: 0,
            in_transaction: false,
            suspect: Rc::default(),
        };
        // Not every platform has it.
        database.try_setting("SET client_connection_check_interval = 1000").await?;
        Ok(database)
    }

    async fn try_setting(&self, sql: &str) -> Result<bool> {
        Ok(self.watch.wait(self.client.batch_execute(sql)).await?.is_ok())
    }

    pub async fn commit(&mut self) -> Result<()> {
        self.settle().await?;
        if std::mem::take(&mut self.in_transaction) {
            self.watch.call(self.client.batch_execute("COMMIT")).await?;
        }
        Ok(())
    }

    /// Reads, after all that has been sent. It begins no transaction.
    pub async fn query(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.settle().await?;
        let statement = self.prepare(sql).await?;
        self.watch.call(self.client.query(&statement, parameters)).await
    }

    pub async fn query_sql(&mut self, sql: Sql) -> Result<Vec<Row>> {
        let parameters: Vec<_> = sql.parameters.iter().map(|parameter| parameter as _).collect();
        self.query(&sql.text, &parameters).await
    }

    /// Runs a statement for a change, and waits for its count. After the inner error the transaction can go on.
    pub async fn try_change(&mut self, sql: Sql, change: &Change) -> Result<Result<u64>> {
        self.begin().await?;
        self.settle().await?;
        let statement = self.prepare(&sql.text).await?;
        let client = &self.client;
        // They are sent together, in this order.
        let answers = future::join3(
            client.batch_execute("SAVEPOINT change"),
            client.execute_raw(&statement, sql.parameters),
            client.batch_execute("RELEASE change"),
        );
        match self.watch.wait(answers).await? {
            (Ok(()), Ok(count), Ok(())) => Ok(Ok(count)),
            (Ok(()), Err(error), _) => {
                self.watch.call(client.batch_execute("ROLLBACK TO change; RELEASE change")).await?;
                Ok(Err(refused_row(error, &change.target)))
            }
            (Err(error), ..) | (.., Err(error)) => Err(refused(error)),
        }
    }

    /// Writes, after all that has been sent, and gives the number of rows.
    pub async fn execute(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<u64> {
        self.begin().await?;
        self.settle().await?;
        let statement = self.prepare(sql).await?;
        self.watch.call(self.client.execute(&statement, parameters)).await
    }

    /// Runs one DDL statement.
    pub async fn define(&mut self, sql: &str) -> Result<()> {
        self.begin().await?;
        self.settle().await?;
        self.watch.call(self.client.execute(sql, &[])).await.map(drop)
    }

    /// A prepared statement keeps the parameter types that it had, whatever becomes of the columns.
    pub fn forget_prepared(&mut self) {
        self.prepared.clear();
    }

    /// Nothing else may be sent until the sink is finished.
    pub async fn copy_in(&mut self, sql: &str) -> Result<CopyInSink<Bytes>> {
        self.begin().await?;
        self.settle().await?;
        self.watch.call(self.client.copy_in(sql)).await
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
        let client = self.client.clone();
        let bytes = data.len();
        let mut copy = Box::pin(async move {
            let mut sink = Box::pin(client.copy_in::<_, Bytes>(&statement).await?);
            sink.send(data.into()).await?;
            sink.as_mut().finish().await
        });
        let answer = match copy.as_mut().now_or_never() {
            Some(early) => future::ready(early).boxed_local(),
            // The data has to follow when the destination asks for it, while this thread reads the next changes.
            None => {
                let mut task = JoinSet::new();
                task.spawn(copy);
                async move { task.join_all().await.remove(0) }.boxed_local()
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
        let mut row_count = async move { client.execute_raw(&statement, sql.parameters).await }.boxed_local();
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

    /// Takes the answers that have come, and says whether they are all.
    pub async fn is_idle(&mut self) -> Result<bool> {
        while let Some(InFlight { row_count, .. }) = self.in_flight.front_mut() {
            let Some(answer) = row_count.as_mut().now_or_never() else { return Ok(false) };
            *row_count = future::ready(answer).boxed_local();
            self.receive().await?;
        }
        Ok(true)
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
        let error = match (self.watch.wait(row_count).await?, &expected) {
            (Ok(_), Expected::Anything) | (Ok(1), Expected::Change(_)) => return Ok(()),
            (Ok(count), Expected::Rows(rows)) if count == *rows as u64 => return Ok(()),
            (Ok(count), Expected::Rows(rows)) => conflict(&format!("a batch found {count} rows, and not {rows}")),
            // Later statements may have changed the row, and tokio-postgres can wait for ever behind their unread answers.
            (Ok(0), Expected::Change(change))
                if self.in_flight.is_empty()
                    && change.has_key()
                    && change.row.command_type() != CommandType::Insert =>
            {
                Box::pin(Conflict::diagnose(self, change)).await?.error()
            }
            (Ok(count), Expected::Change(change)) => miscount(change, count),
            (Err(error), Expected::Change(change)) => refused_row(error, &change.target),
            (Err(error), _) => refused(error),
        };
        if let Expected::Change(change) = &expected {
            self.suspect.borrow_mut().clone_from(&change.position);
        }
        Err(expected.blame(error))
    }

    async fn begin(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.in_transaction, true) {
            self.watch.call(self.client.batch_execute(BEGIN)).await?;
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
        let statement = self.watch.call(self.client.prepare(sql)).await?;
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Expected {
    fn blame(&self, error: Error) -> Error {
        if let Self::Change(change) = self { change.blame(error) } else { error }
    }
}

async fn lock(database: &mut Database, options: &Options) -> Result<()> {
    const TRY: &str = "SELECT WHERE pg_try_advisory_lock(hashtextextended('tailrace apply ' || $1 || '/' || $2, 0))";
    let replicate::Options { capture, subscriber, .. } = &options.stream;
    let start = Instant::now();
    while database.query(TRY, &[capture, subscriber]).await?.is_empty() {
        if start.elapsed() > LOCK_PATIENCE {
            let cause = format!("another process is already applying {capture} here as subscriber {subscriber}");
            return Err(Error::new(Class::Unavailable, Reason::ApplyRunning, cause).remedy("Stop it first"));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
