//! A subscriber that counts rows without decoding them, so that it is not what the server waits for.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use tailrace::proto::{
    AcknowledgeRequest, CommandType, RowLcr, SubscribeRequest, column::Value, lcr_service_client::LcrServiceClient,
};
use tonic::{
    Request, Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder},
    transport::Channel,
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::{Result, server::Server};

const WINDOW_BYTES: u32 = 2 << 20;
const FRAME_BYTES: u32 = 1 << 20;
const ACKNOWLEDGE_EVERY_BYTES: usize = 64 << 20;
/// Rows that have not come after this long are taken to be lost.
const PATIENCE: Duration = Duration::from_secs(900);
/// Field numbers of `SubscribeResponse` and `Lcr`.
const LCRS: u64 = 1;
const POSITION: u64 = 1;
const ROW: u64 = 11;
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
        let (capture, subscriber) = (capture.to_owned(), name.to_owned());
        let acknowledgement =
            AcknowledgeRequest { capture: capture.clone(), subscriber: subscriber.clone(), ..Default::default() };
        let request = SubscribeRequest { capture, subscriber, create_subscriber: true, ..Default::default() };
        let mut grpc = Grpc::new(channel.clone());
        grpc.ready().await?;
        let path = PathAndQuery::from_static("/tailrace.v1.LcrService/Subscribe");
        let stream = grpc.server_streaming(Request::new(request), path, Undecoded).await?.into_inner();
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

/// The number and content of the next length-delimited field. The only other fields of an `Lcr` are varints.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    while let [key, rest @ ..] = *message {
        *message = rest;
        let (mut number, mut shift) = (0, 0);
        while let [byte, rest @ ..] = *message {
            (*message, number, shift) = (rest, number | ((*byte & 0x7F) as u64) << shift, shift + 7);
            if *byte < 0x80 {
                break;
            }
        }
        if *key & 7 == 2 {
            let content;
            (content, *message) = message.split_at_checked(number as usize)?;
            return Some(((*key >> 3) as u64, content));
        }
    }
    None
}

struct Undecoded;

impl Codec for Undecoded {
    type Encode = SubscribeRequest;
    type Decode = Bytes;
    type Encoder = ProstEncoder<SubscribeRequest>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstCodec::<SubscribeRequest, ()>::default().encoder()
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Decoder for Undecoded {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> std::result::Result<Option<Bytes>, Status> {
        Ok(Some(source.copy_to_bytes(source.remaining())))
    }
}
