//! Asks a model to report a stream's usage when the client has not.
//!
//! OpenAI's chat API reports that only with `stream_options.include_usage`. Some servers reject the option,
//! and then get the request as the client wrote it.

use crate::content::with_usage_option;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::header::{AUTHORIZATION, CONTENT_LENGTH};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use memchr::memmem;

use super::usage_event::UnaskedUsage;
use crate::web::body::Body;
use crate::web::read_ahead::{Ahead, ReadAhead};

/// This much of an error's body is searched for the option's name.
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Digests of the body, which are wrong once it is edited.
const DIGESTS: [&str; 4] = ["content-md5", "content-digest", "digest", "repr-digest"];

/// Sends the request through `send`, with the option added.
pub async fn send_with_usage_option<
    B: http_body::Body,
    E,
    F: Future<Output = Result<Response<Body>, E>>,
>(
    head: Parts,
    mut upload: ReadAhead<B>,
    mut send: impl FnMut(Parts, ReadAhead<B>) -> F,
) -> Result<Response<Body>, E> {
    let Some(original) = upload.take_whole() else { return send(head, upload).await };
    let edited = with_usage_option(&original.bytes);
    upload.put_back(original);
    let Some(edited) = edited else { return send(head, upload).await };

    let mut edited_head = head.clone();
    edited_head.headers.insert(CONTENT_LENGTH, edited.len().into());
    DIGESTS.iter().for_each(|name| _ = edited_head.headers.remove(*name));
    let mut edited_upload = ReadAhead::default();
    edited_upload.put_back(Ahead { bytes: edited.into(), last: None, share: None });
    let mut response = send(edited_head, edited_upload).await?;
    // Editing the body breaks a signature. Anyone can send a header that looks like one, so only the
    // upstream's 401 or 403 counts.
    let breaks_signature =
        matches!(response.status().as_u16(), 401 | 403) && may_be_signed(&head.headers);
    if breaks_signature || rejects_option(&mut response).await {
        drop(response);
        return send(head, upload).await;
    }
    response.extensions_mut().insert(UnaskedUsage);
    Ok(response)
}

fn may_be_signed(headers: &HeaderMap) -> bool {
    headers.contains_key("signature")
        || headers.get(AUTHORIZATION).is_some_and(|value| value.as_bytes().starts_with(b"AWS4-"))
}

/// 422 is how servers say that a request does not fit their schema. A 400 or a 500 can have any cause.
async fn rejects_option(response: &mut Response<Body>) -> bool {
    if !matches!(response.status().as_u16(), 400 | 500) {
        return response.status() == StatusCode::UNPROCESSABLE_ENTITY;
    }
    let mut rest = std::mem::replace(response.body_mut(), Body::Whole(Bytes::new()));
    let mut frames = Vec::new();
    let mut text = Vec::new();
    while text.len() < MAX_ERROR_BYTES
        && frames.last().is_none_or(Result::is_ok)
        && let Some(frame) = rest.frame().await
    {
        text.extend(frame.iter().filter_map(Frame::data_ref).flatten());
        frames.push(frame);
    }
    let whole = stream::iter(frames).chain(BodyStream::new(rest));
    *response.body_mut() = Body::streamed(StreamBody::new(whole));
    ["stream_options", "include_usage"]
        .iter()
        .any(|name| memmem::find(&text, name.as_bytes()).is_some())
}
