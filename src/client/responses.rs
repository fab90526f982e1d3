//! Streaming calls whose LCRs stay in wire bytes until someone wants them decoded.

use bytes::{Buf, Bytes};
use http::uri::PathAndQuery;
use prost::Message;
use tonic::{Request, Status, Streaming, client::Grpc, codec};
use tonic_prost::ProstEncoder;

use super::{Channel, Error, ErrorKind, error::root_cause};
use crate::{
    lcr::{
        chunks::MAX_JOINED_BYTES,
        decode::Decoder,
        field::{self, RUN_LCR},
        wire::{self, Content},
    },
    proto::{CommandType, Lcr, lcr::Kind},
};

/// Both streams have LCRs in field 1, and their one other message in this field.
const OTHER_FIELD: u32 = 2;
/// The fields of `Lcr.kind`.
const KINDS: std::ops::RangeInclusive<u32> = 11..=15;

/// The largest response, apart from joined values.
const RESPONSE_BYTES: usize = 4 << 20;

pub(super) struct Responses(Streaming<Bytes>);

impl Responses {
    /// `joined_bytes` is the request's `max_joined_bytes`.
    pub(super) async fn open<R>(
        channel: Channel,
        path: &'static str,
        joined_bytes: u64,
        request: R,
    ) -> Result<Self, Error>
    where
        R: Message + 'static,
    {
        let mut grpc =
            Grpc::new(channel).max_decoding_message_size(RESPONSE_BYTES + joined_bytes.min(MAX_JOINED_BYTES) as usize);
        grpc.ready().await.map_err(|error| Error::new(ErrorKind::Unreachable, root_cause(&error)))?;
        let path = PathAndQuery::from_static(path);
        let codec = Undecoded(std::marker::PhantomData);
        Ok(Self(grpc.server_streaming(Request::new(request), path, codec).await?.into_inner()))
    }

    /// The next response's run of LCRs, which may be empty, and its other message. Neither stream just ends.
    pub(super) async fn next<Other: Message + Default>(&mut self) -> Result<(Bytes, Option<Other>), Error> {
        Self::split(self.next_encoded().await?)
    }

    pub(super) async fn next_encoded(&mut self) -> Result<Bytes, Error> {
        self.0.message().await?.ok_or_else(Error::ended)
    }

    pub(super) fn split<Other: Message + Default>(response: Bytes) -> Result<(Bytes, Option<Other>), Error> {
        let is_lcr = |field: &wire::Field<'_>| field.number == u32::from(RUN_LCR);
        if wire::fields(&response).all(|field| field.is_ok_and(|field| is_lcr(&field))) {
            return Ok((response, None));
        }
        let mut run = Vec::new();
        let mut other = None;
        for field in wire::fields(&response) {
            match field.map_err(|_| malformed())? {
                field if is_lcr(&field) => run.extend_from_slice(field.encoded),
                wire::Field { number: OTHER_FIELD, content: Content::Delimited(bytes), .. } => {
                    other = Some(Other::decode(bytes).map_err(|_| malformed())?);
                }
                _ => {}
            }
        }
        Ok((run.into(), other))
    }
}

/// What can be said of an LCR without decoding its kind.
pub(super) struct Outline<'a> {
    pub position: &'a str,
    /// The stream is between transactions after it.
    pub closes: bool,
    /// Its length in the run.
    pub length: usize,
}

/// Fails at an LCR of an unknown kind.
pub(super) fn outlines(run: &[u8]) -> impl Iterator<Item = Result<Outline<'_>, Error>> {
    wire::fields(run).map(|lcr| {
        let Ok(wire::Field { content: Content::Delimited(bytes), encoded, .. }) = lcr else { return Err(malformed()) };
        let mut position = "";
        let mut in_transaction = false;
        let mut kind = None;
        for field in wire::fields(bytes) {
            let field = field.map_err(|_| malformed())?;
            match (u8::try_from(field.number), field.content) {
                (Ok(field::lcr::POSITION), Content::Delimited(text)) => {
                    position = simdutf8::basic::from_utf8(text).map_err(|_| malformed())?;
                }
                (Ok(field::lcr::TRANSACTION_ID), Content::Delimited(id)) => in_transaction = !id.is_empty(),
                (Ok(number), _) if KINDS.contains(&field.number) => kind = Some(number),
                _ => {}
            }
        }
        let kind = kind.ok_or_else(|| Error::unknown("a kind", position))?;
        Ok(Outline { position, closes: kind == field::lcr::COMMIT || !in_transaction, length: encoded.len() })
    })
}

/// Takes the first LCR of `run`, still encoded.
pub(crate) fn split_lcr(run: &mut Bytes) -> Result<Bytes, Error> {
    let (lcr, rest) = first_lcr(run)?;
    let length = run.len() - rest.len();
    let lcr = run.slice_ref(lcr);
    run.advance(length);
    Ok(lcr)
}

/// The first LCR of `run`, and the rest of the run.
pub(crate) fn first_lcr(run: &[u8]) -> Result<(&[u8], &[u8]), Error> {
    match wire::fields(run).next() {
        Some(Ok(wire::Field { content: Content::Delimited(lcr), encoded, .. })) => Ok((lcr, &run[encoded.len()..])),
        _ => Err(malformed()),
    }
}

pub(crate) fn decode_lcr(bytes: &[u8]) -> Result<Lcr, Error> {
    let mut lcr = Lcr::default();
    decode_over(bytes, bytes.len(), &mut lcr, &mut Decoder::default())?;
    Ok(lcr)
}

/// Decodes the first `length` of `bytes` over `lcr`. Fails at what this client does not know.
pub(super) fn decode_over(bytes: &[u8], length: usize, lcr: &mut Lcr, decoder: &mut Decoder) -> Result<(), Error> {
    decoder.decode(bytes, length, lcr).ok_or_else(malformed)?;
    match &lcr.kind {
        None => Err(Error::unknown("a kind", &lcr.position)),
        Some(Kind::Row(row)) if row.command_type() == CommandType::Unspecified => {
            Err(Error::unknown("a command", &lcr.position))
        }
        Some(Kind::Row(row)) if row.old_values.iter().chain(&row.new_values).any(|column| column.value.is_none()) => {
            Err(Error::unknown("a kind of value", &lcr.position))
        }
        _ => Ok(()),
    }
}

pub(super) fn malformed() -> Error {
    Error::broken("a response is not valid protobuf")
}

struct Undecoded<R>(std::marker::PhantomData<R>);

impl<R: Message + 'static> codec::Codec for Undecoded<R> {
    type Encode = R;
    type Decode = Bytes;
    type Encoder = ProstEncoder<R>;
    type Decoder = WholeMessage;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(codec::BufferSettings::default())
    }

    fn decoder(&mut self) -> Self::Decoder {
        WholeMessage
    }
}

struct WholeMessage;

impl codec::Decoder for WholeMessage {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut codec::DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
