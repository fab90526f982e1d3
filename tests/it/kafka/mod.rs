//! `tailrace kafka` against a real broker. Without the feature, only what the command then says.

#[cfg(feature = "kafka")]
pub mod broker;
#[cfg(feature = "kafka")]
pub mod crashes;
#[cfg(feature = "kafka")]
mod debezium;
#[cfg(feature = "kafka")]
mod engine;
#[cfg(feature = "kafka")]
pub mod envelope;
#[cfg(feature = "kafka")]
pub mod postgres;
#[cfg(feature = "kafka")]
mod stops;

#[cfg(not(feature = "kafka"))]
#[test]
fn a_build_without_kafka_says_how_to_get_it() {
    use crate::support::{run, tailrace};

    run(tailrace().args(["kafka", "orders", "--brokers", "127.0.0.1:1"])).failed_with("--features kafka");
    run(tailrace().arg("kafka")).failed_with("--features kafka");
}
