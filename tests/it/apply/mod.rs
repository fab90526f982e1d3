//! The Rust client, `tailrace subscribe`, `tailrace apply` and the examples.

mod client;
mod crashes;
mod oracle;
mod postgres;
mod replica;
mod script;
mod stops;
mod subscribe;
mod values;
