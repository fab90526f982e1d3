//! A subscriber that counts rows without decoding them, so that it is not what the server waits for.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tailrace::proto::{AcknowledgeRequest, CommandType, RowLcr, column::Value, lcr_service_client::LcrServiceClient};
use tonic::{Streaming, transport::Channel};

use crate::{
    Result,
    server::Server,
    undecoded::{self, FRAME_BYTES, LCRS, ROW, next_field},
};

const WINDOW_BYTES: u32 = 2 << 20;
const ACKNOWLEDGE_EVERY_BYTES: usize = 64 << 20;
/// Rows that have not come after this long are taken to be lost.
const PATIENCE: Duration = Duration::from_secs(900);
/// Field numbers of `Lcr`.
const POSITION: u64 = 1;
const COMMIT: u64 = 13;

pub struct Subscriber {
    stream: Streaming<Bytes>,
    channel: Channel,
    acknowledgement: AcknowledgeRequest,
}

#[derive(Default)]
pub struct Tally {
    rows: u64,
    pub transactions: u64,
    /// Of the values that came in pieces.
    pub whole_lobs: u64,
    pub blob_bytes: u64,
    position: Vec<u8>,
    in_transaction: bool,
}

impl Subscriber {
    /// On a connection of its own.
    pub async fn open(server: &Server, capture: &str, name: &str) -> Result<Self> {
        let endpoint = server.endpoint.clone().initial_stream_window_size(WINDOW_BYTES);
        let channel = endpoint.max_frame_size(FRAME_BYTES).connect().await?;
        let stream = undecoded::subscribe(channel.clone(), capture, name).await?;
        let acknowledgement =
            AcknowledgeRequest { capture: capture.into(), subscriber: name.into(), ..Default::default() };
        Ok(Self { stream, channel, acknowledgement })
    }

    /// Reads to the commit of the last row. Fails unless exactly `rows` came, at rising positions.
    pub async fn read(mut self, rows: u64) -> Result<Tally> {
        let mut tally = Tally::default();
        let read = tokio::time::timeout(PATIENCE, self.read_into(&mut tally, rows)).await;
        if read.is_ok_and(|read| read.inspect_err(|error| eprintln!("error: {error}")).is_ok()) && tally.rows == rows {
            return Ok(tally);
        }
        Err(format!("{} got {} rows instead of {rows}", self.acknowledgement.subscriber, tally.rows).into())
    }

    async fn read_into(&mut self, tally: &mut Tally, rows: u64) -> Result<()> {
        let mut unacknowledged = 0;
        while tally.rows < rows || tally.in_transaction {
            let response = self.stream.message().await?.ok_or("the stream ended")?;
            tally.add(&response)?;
            unacknowledged += response.len();
            if unacknowledged >= ACKNOWLEDGE_EVERY_BYTES && !tally.in_transaction {
                let position = String::from_utf8(tally.position.clone())?;
                let request = AcknowledgeRequest { position, ..self.acknowledgement.clone() };
                LcrServiceClient::new(self.channel.clone()).acknowledge(request).await?;
                unacknowledged = 0;
            }
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, mut response: &[u8]) -> Result<()> {
        let (before, mut latest) = (std::mem::take(&mut self.position), None);
        while let Some((LCRS, mut lcr)) = next_field(&mut response) {
            while let Some(field) = next_field(&mut lcr) {
                match field {
                    (POSITION, position) if position > latest.unwrap_or(&before[..]) => latest = Some(position),
                    (POSITION, _) => return Err("a position did not rise".into()),
                    // A row starts with its command type.
                    (ROW, row) if row[1] == CommandType::LobWrite as u8 => self.add_piece(&RowLcr::decode(row)?),
                    (ROW, _) => (self.rows, self.in_transaction) = (self.rows + 1, true),
                    (COMMIT, _) => (self.transactions, self.in_transaction) = (self.transactions + 1, false),
                    _ => {}
                }
            }
        }
        self.position = latest.unwrap_or(&before).to_vec();
        Ok(())
    }

    fn add_piece(&mut self, piece: &RowLcr) {
        self.whole_lobs += u64::from(piece.last_chunk);
        let column = piece.new_values.iter().find(|column| column.name == piece.lob_column);
        if let Some(Value::Raw(bytes)) = column.and_then(|column| column.value.as_ref()) {
            self.blob_bytes += bytes.len() as u64;
        }
    }
}
