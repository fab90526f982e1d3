//! The transactional producer. After any failure it is thrown away, so no error has to be recovered from in place.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message as _,
    config::RDKafkaLogLevel,
    error::{KafkaError, RDKafkaErrorCode as Code},
    message::{DeliveryResult, Header, Headers, OwnedHeaders},
    metadata::Metadata,
    producer::{BaseRecord, Producer as _, ProducerContext, ThreadedProducer},
};

use super::{
    Options,
    failure::{self, classify, refused, timed_out, too_large, unavailable},
};
use crate::error::{Class, Error, Reason, Result};

const POSITION_HEADER: &str = "tailrace.position";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// Within the time that a command has after a signal.
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// A broker forgets a producer that it has not heard from, by default after a day.
const KNOWN_FOR: Duration = Duration::from_secs(300);
const POLL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Message {
    pub key: Option<Vec<u8>>,
    /// `None` is a tombstone.
    pub value: Option<Vec<u8>>,
    pub header: Option<(&'static str, Vec<u8>)>,
}

/// What librdkafka reports from its own threads.
#[derive(Default)]
struct Reports {
    undelivered: Option<Error>,
    is_too_large: bool,
    connection: Option<String>,
}

struct Reporter(Arc<Mutex<Reports>>);

impl ClientContext for Reporter {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility}: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let mut reports = self.0.lock();
        // That all brokers are down says less than why each is.
        if failure::code(&error) != Some(Code::AllBrokersDown) {
            if reports.connection.is_none() {
                tracing::warn!("Kafka: {reason}");
            }
            reports.connection = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Reporter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let mut reports = self.0.lock();
        let Err((error, message)) = result else { return reports.connection = None };
        // Messages are purged because of another failure, which is the one to tell.
        if reports.undelivered.is_none()
            && !matches!(failure::code(error), Some(Code::PurgeQueue | Code::PurgeInflight))
        {
            reports.is_too_large = failure::code(error).is_some_and(failure::is_too_large);
            let position = message.headers().and_then(|headers| headers.try_get(0)?.value);
            let place = position.map(|position| format!(" at position {}", String::from_utf8_lossy(position)));
            let error = refused(&format!("publish to {}{}", message.topic(), place.unwrap_or_default()), error);
            let undelivered = Error::new(error.class(), Reason::NotDelivered, error.cause());
            reports.undelivered = Some(error.advice().into_iter().fold(undelivered, Error::remedy));
        }
    }
}

pub struct Producer<'a> {
    options: &'a Options,
    inner: ThreadedProducer<Reporter>,
    reports: Arc<Mutex<Reports>>,
    pub batch_bytes: usize,
    /// When the open transaction began.
    began: Option<Instant>,
    /// The partitions of each topic that have confirmed a message since `known_since`.
    known: HashMap<String, HashSet<i32>>,
    known_since: Instant,
}

impl<'a> Producer<'a> {
    /// Also gives the cluster's topics. It disturbs no other publisher yet.
    pub fn connect(options: &'a Options, batch_bytes: usize) -> Result<(Self, Metadata)> {
        let reports = Arc::<Mutex<Reports>>::default();
        let mut config = options.properties.producer(&options.prefix.client_name());
        config.set("batch.size", batch_bytes.to_string());
        let inner: ThreadedProducer<_> = config
            .create_with_context(Reporter(reports.clone()))
            .map_err(|error| Error::invalid(format!("the Kafka properties do not work: {error}")))?;
        let metadata = inner.client().fetch_metadata(None, CONNECT_TIMEOUT).map_err(|error| {
            let cause = reports.lock().connection.take().unwrap_or_else(|| error.to_string());
            unavailable(format!("cannot reach Kafka at {}: {cause}", options.properties.brokers()))
                .remedy("Check --brokers, and the properties for TLS and SASL")
        })?;
        Ok((
            Self {
                options,
                inner,
                reports,
                batch_bytes,
                began: None,
                known: HashMap::new(),
                known_since: Instant::now(),
            },
            metadata,
        ))
    }

    /// Whether a broker has refused a batch for its size.
    pub fn sent_too_much(&self) -> bool {
        self.reports.lock().is_too_large
    }

    /// Fences every earlier publisher of the prefix, and returns once its last transaction is committed or aborted.
    pub fn take_over(&self) -> Result<()> {
        self.inner.init_transactions(CALL_TIMEOUT).map_err(|error| self.explain("start Kafka transactions", &error))
    }

    /// Adds a message to the open transaction, or to a new one. It waits while the queue is full.
    pub async fn send(&mut self, topic: &str, partition: i32, position: &str, message: &Message) -> Result<()> {
        if self.began.is_none() {
            self.inner.begin_transaction().map_err(|error| self.explain("begin a Kafka transaction", &error))?;
            self.began = Some(Instant::now());
            if self.known_since.elapsed() > KNOWN_FOR {
                self.known.clear();
                self.known_since = Instant::now();
            }
        }
        let position = Some((POSITION_HEADER, position.as_bytes())).filter(|_| !position.is_empty());
        let headers = position.into_iter().chain(message.header.iter().map(|(key, value)| (*key, value.as_slice())));
        let headers = headers.fold(None, |all: Option<OwnedHeaders>, (key, value)| {
            Some(all.unwrap_or_default().insert(Header { key, value: Some(value) }))
        });
        let key = message.key.as_deref();
        let payload = message.value.as_deref();
        let mut record = BaseRecord { partition: Some(partition), key, payload, headers, ..BaseRecord::to(topic) };
        loop {
            self.check()?;
            let Err((error, unsent)) = self.inner.send(record) else { return self.introduce(topic, partition).await };
            match failure::code(&error) {
                Some(Code::QueueFull) => record = unsent,
                Some(Code::MessageSizeTooLarge) => return Err(too_large(self.options.properties.message_bytes())),
                _ => {
                    // The reports say why the transaction takes no more.
                    self.drain().await?;
                    return Err(self.explain(&format!("publish to {topic}"), &error));
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Waits for a partition's first message. A broker takes any sequence number from a producer that it does not know.
    /// If it refused the first batch, as a new partition's leader does, and took the second, librdkafka would count
    /// both as delivered.
    async fn introduce(&mut self, topic: &str, partition: i32) -> Result<()> {
        if !self.known.get(topic).is_some_and(|known| known.contains(&partition)) {
            self.drain().await?;
            self.known.entry(topic.to_owned()).or_default().insert(partition);
        }
        Ok(())
    }

    /// After a failure the transaction may have committed all the same. Only the stored position tells.
    pub async fn commit(&mut self) -> Result<()> {
        self.drain().await?;
        let committed = self.inner.commit_transaction(CALL_TIMEOUT);
        committed.map_err(|error| self.explain("commit the Kafka transaction", &error))?;
        self.began = None;
        Ok(())
    }

    /// The client's own flush would look only ten times a second.
    async fn drain(&self) -> Result<()> {
        while self.inner.in_flight_count() > 0 {
            self.check()?;
            tokio::time::sleep(POLL).await;
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        let limit = self.options.properties.transaction_timeout();
        // First, because a broker that aborts a late transaction answers as if we had been fenced.
        if self.began.is_some_and(|began| began.elapsed() >= limit) {
            return Err(timed_out(limit));
        }
        let undelivered = self.reports.lock().undelivered.clone();
        undelivered.map_or(Ok(()), |error| Err(self.fatal_error().unwrap_or(error)))
    }

    fn fatal_error(&self) -> Option<Error> {
        let (code, words) = self.inner.client().fatal_error()?;
        Some(classify(format!("Kafka's client has given up: {words}"), Some(code), false))
    }

    fn explain(&self, doing: &str, error: &KafkaError) -> Error {
        self.check().err().or_else(|| self.fatal_error()).unwrap_or_else(|| refused(doing, error))
    }
}

impl Drop for Producer<'_> {
    /// Consumers wait at an open transaction. If this fails, the next publisher or the broker's timeout ends it.
    fn drop(&mut self) {
        let is_fenced = self.fatal_error().is_some_and(|error| error.class() == Class::Conflict);
        if self.began.is_some() && !is_fenced {
            let _ = self.inner.abort_transaction(ABORT_TIMEOUT);
        }
    }
}
