//! Subscribing to a capture from Rust.
//!
//! A [`Connection`] says where the service is. [`Connection::subscribe`] opens a [`Subscription`], which reconnects
//! and resumes by itself, and gives either whole [`Transaction`]s or, in bounded memory, one [`Event`] at a time.
//! [`Connection::copy_tables`] takes the initial copy. All of it needs a tokio runtime.
//!
//! ```no_run
//! use tailrace::{client::Connection, proto::SubscribeRequest};
//!
//! # async fn example() -> Result<(), tailrace::client::Error> {
//! let request = SubscribeRequest {
//!     capture: "orders".into(),
//!     subscriber: "billing".into(),
//!     create_subscriber: true,
//!     ..Default::default()
//! };
//! let mut subscription = Connection::new(["127.0.0.1:7521"])?.subscribe(request).await?;
//! loop {
//!     let transaction = subscription.next_transaction(64 << 20).await?;
//!     println!("{} LCRs", transaction.lcrs.len());
//!     subscription.acknowledge(&transaction.position);
//! }
//! # }
//! ```
#![warn(missing_docs)]

mod acknowledger;
mod backoff;
mod connection;
mod copy;
mod describe;
mod error;
mod receiver;
mod responses;
mod subscription;
mod transaction;

pub(crate) use self::{
    backoff::Backoff,
    copy::CopyFrame,
    receiver::Frame,
    responses::{decode_lcr, first_lcr, split_lcr},
};
pub use self::{
    connection::{Channel, Connection},
    copy::{CopyEvent, TableCopy},
    error::{Error, ErrorKind},
    subscription::{Event, Subscription},
    transaction::Transaction,
};
