//! Why the publisher stops, in words that say how to go on.

use std::time::Duration;

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::{
    dialect::quote,
    error::{Class, Error, Reason},
    replicate::{StreamName, failure::stop},
};

pub fn unavailable(cause: impl Into<String>) -> Error {
    Error::new(Class::Unavailable, Reason::KafkaUnavailable, cause)
}

pub fn too_large(limit: usize) -> Error {
    stop(Reason::MessageTooLarge, format!("the message is larger than {limit} bytes")).remedy(
        "Raise the limit with -X message.max.bytes=BYTES, and the topic's max.message.bytes with it \
         (--format lcr sends large values in pieces)",
    )
}

pub fn timed_out(limit: Duration) -> Error {
    let cause = format!("a Kafka transaction was open for longer than {} ms", limit.as_millis());
    Error::new(Class::Unavailable, Reason::KafkaTransactionTimedOut, cause).remedy(
        "A source transaction, or a copy, has to fit in one: raise -X transaction.timeout.ms=MS, and the brokers' \
         transaction.max.timeout.ms with it",
    )
}

pub fn code(error: &KafkaError) -> Option<Code> {
    match error {
        KafkaError::Transaction(error) => Some(error.code()),
        KafkaError::AdminOp(code) => Some(*code),
        other => other.rdkafka_error_code(),
    }
}

pub fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// One broker is away or a partition is changing its leader, so the same client may soon get an answer.
pub fn is_fleeting(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::DestroyBroker
            | Code::LeaderNotAvailable
            | Code::NotLeaderForPartition
            | Code::OffsetNotAvailable
            | Code::ReplicaNotAvailable
            | Code::FencedLeaderEpoch
            | Code::UnknownLeaderEpoch
    )
}

/// What Kafka or its client answered. `Class::Unavailable` may pass by itself. `doing` completes "cannot …".
pub fn refused(doing: &str, error: &KafkaError) -> Error {
    let (words, may_pass) = match error {
        KafkaError::Transaction(error) => (error.string(), error.is_retriable() || error.txn_requires_abort()),
        other => (code(other).map_or_else(|| other.to_string(), |code| code.to_string()), false),
    };
    classify(format!("cannot {doing}: {words}"), code(error), may_pass)
}

pub fn classify(cause: String, code: Option<Code>, may_pass: bool) -> Error {
    let lasting = |remedy: &str| stop(Reason::KafkaRefused, cause.as_str()).remedy(remedy);
    match code {
        Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
            Error::new(Class::Conflict, Reason::Fenced, format!("a newer publisher has taken over these topics ({cause})"))
                .remedy("Run one publisher for each --topic-prefix")
        }
        Some(
            Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed,
        ) => lasting("Allow this user the topics that start with the prefix, and the transactional id tailrace-PREFIX"),
        Some(Code::InvalidTransactionTimeout) => {
            lasting("Give -X transaction.timeout.ms=MS, at most the brokers' transaction.max.timeout.ms")
        }
        Some(code) if is_too_large(code) => lasting(
            "Raise the topic's max.message.bytes to above the size of this message. If the user cannot describe the \
             topic's configs, also give a -X batch.size below it",
        ),
        Some(Code::InvalidRecord) => lasting(
            "A compacted topic takes no message without a key, such as a truncate: set its cleanup.policy to delete",
        ),
        Some(Code::InvalidReplicationFactor) => lasting("Give a --replication-factor that the cluster can meet"),
        Some(
            Code::TimedOutQueue
            | Code::MessageTimedOut
            | Code::RequestTimedOut
            | Code::NetworkException
            | Code::BrokerNotAvailable
            | Code::NotController
            | Code::NotCoordinator
            | Code::CoordinatorNotAvailable
            | Code::CoordinatorLoadInProgress
            | Code::ConcurrentTransactions
            | Code::ThrottlingQuotaExceeded
            | Code::RebootstrapRequired
            | Code::NotEnoughReplicas
            | Code::NotEnoughReplicasAfterAppend
            | Code::KafkaStorageError
            | Code::UnknownTopic
            | Code::UnknownTopicId
            | Code::UnknownPartition
            | Code::UnknownTopicOrPartition
            | Code::UnknownProducerId
            | Code::InvalidProducerIdMapping
            | Code::OutOfOrderSequenceNumber
            // The transaction has failed in the background, and takes no more messages.
            | Code::State,
        ) => unavailable(cause),
        _ if may_pass || code.is_some_and(is_fleeting) => unavailable(cause),
        _ => stop(Reason::KafkaRefused, cause),
    }
}

/// As a flag takes it, whatever the source.
pub fn quoted((owner, name): &StreamName) -> String {
    format!("{}.{}", quote(owner), quote(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_of_leader_is_an_outage_and_not_a_refusal() {
        let class = |code| refused("read", &KafkaError::MetadataFetch(code)).class();
        for code in [
            Code::OffsetNotAvailable,
            Code::ReplicaNotAvailable,
            Code::FencedLeaderEpoch,
            Code::UnknownLeaderEpoch,
            Code::DestroyBroker,
            Code::NotCoordinator,
        ] {
            assert_eq!(class(code), Class::Unavailable, "{code}");
        }
        assert_eq!(class(Code::PolicyViolation), Class::FailedPrecondition);
    }
}
