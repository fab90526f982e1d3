//! Responses as their bytes, so that a benchmark's subscriber takes little of the cores that it shares with the server.

use bytes::{Buf, Bytes};
use http::uri::PathAndQuery;
use tailrace::proto::SubscribeRequest;
use tonic::{
    Request, Status, Streaming,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder},
    transport::Channel,
};
use tonic_prost::{ProstCodec, ProstEncoder};

use crate::Result;

/// As the library's client has it.
pub const FRAME_BYTES: u32 = 1 << 20;
/// Field numbers of `SubscribeResponse` and `Lcr`.
pub const LCRS: u64 = 1;
pub const ROW: u64 = 11;

pub async fn subscribe(channel: Channel, capture: &str, subscriber: &str) -> Result<Streaming<Bytes>> {
    let (capture, subscriber) = (capture.to_owned(), subscriber.to_owned());
    let request = SubscribeRequest { capture, subscriber, create_subscriber: true, ..Default::default() };
    let mut grpc = Grpc::new(channel);
    grpc.ready().await?;
    let path = PathAndQuery::from_static("/tailrace.v1.LcrService/Subscribe");
    Ok(grpc.server_streaming(Request::new(request), path, Undecoded).await?.into_inner())
}

/// The number and content of the next length-delimited field. The only other fields of an `Lcr` are varints.
pub fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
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
