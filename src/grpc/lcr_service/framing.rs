//! gRPC's framing, by hand: tonic's encoder would copy every byte of a stream into a buffer of its own.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use http::{HeaderMap, HeaderValue, Response, header::CONTENT_TYPE};
use http_body::Frame;
use prost::Message;
use tonic::{Status, Streaming, body::Body, codec::BufferSettings};
use tonic_prost::ProstDecoder;

use crate::{
    capture::subscribers::HEADROOM,
    error::{Error, Result},
};

const MAX_REQUEST_BYTES: usize = 4 << 20;

pub async fn request<M: Message + Default + 'static>(body: Body) -> Result<M, Status> {
    let decoder = ProstDecoder::new(BufferSettings::default());
    let message = Streaming::new_request(decoder, body, None, Some(MAX_REQUEST_BYTES)).message().await?;
    Ok(message.ok_or_else(|| Error::invalid("the call has no request message"))?)
}

/// Fills the headroom in front of an encoded message: not compressed, and the length.
pub fn frame(mut message: Vec<u8>) -> Bytes {
    let length = (message.len() - HEADROOM) as u32;
    message[1..HEADROOM].copy_from_slice(&length.to_be_bytes());
    message.into()
}

pub fn encode(message: &impl Message) -> Bytes {
    frame([vec![0; HEADROOM], message.encode_to_vec()].concat())
}

pub fn reply(message: &impl Message) -> Response<Body> {
    replies(stream::iter([Ok(encode(message))]))
}

/// The transport asks for a message only when it has room, which is all the back-pressure there is.
pub fn replies(messages: impl Stream<Item = Result<Bytes>> + Send + 'static) -> Response<Body> {
    let mut response = Response::new(Body::new(Replies(Some(messages.boxed()))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// `None` once the status has been sent.
struct Replies(Option<BoxStream<'static, Result<Bytes>>>);

impl http_body::Body for Replies {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(messages) = &mut self.0 else { return Poll::Ready(None) };
        let status = match ready!(messages.poll_next_unpin(context)) {
            Some(Ok(message)) => return Poll::Ready(Some(Ok(Frame::data(message)))),
            Some(Err(error)) => error.into(),
            None => Status::ok(""),
        };
        self.0 = None;
        let mut trailers = HeaderMap::new();
        // The code is added first, and always can be.
        let _ = status.add_header(&mut trailers);
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
