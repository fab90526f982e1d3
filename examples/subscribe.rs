//! Prints one line for each row change of a capture, until interrupted.
//!
//! `cargo run --example subscribe -- 127.0.0.1:7521 CAPTURE SUBSCRIBER`

use tailrace::{
    client::Connection,
    proto::{SubscribeRequest, lcr::Kind},
};

const LARGEST_TRANSACTION: usize = 64 << 20;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [endpoint, capture, subscriber] = arguments.try_into().map_err(|_| "give ENDPOINT CAPTURE SUBSCRIBER")?;
    let request = SubscribeRequest { capture, subscriber, create_subscriber: true, ..Default::default() };
    let mut subscription = Connection::new([endpoint])?.subscribe(request).await?;
    loop {
        let transaction = subscription.next_transaction(LARGEST_TRANSACTION).await?;
        for lcr in &transaction.lcrs {
            match &lcr.kind {
                Some(Kind::Row(row)) => println!("{:?} {}.{}", row.command_type(), row.object_owner, row.object_name),
                Some(Kind::Notice(notice)) => eprintln!("notice: {}", notice.message),
                _ => {}
            }
        }
        subscription.acknowledge(&transaction.position);
    }
}
