//! A mock LLM API as the upstream. The prompt always counts as 10 tokens.

use std::convert::Infallible;
use std::io::Write;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};

use crate::application::runtime;

/// Starts the mock, and returns the `--upstream` flag for it.
///
/// It writes `X-Tokens` tokens, or 30. `X-Stall` has it stop after so many events, `X-Padding` adds so
/// many bytes, and `X-Gzip` has it compress unasked. `X-Status` is the status. `X-Body` and `X-Type`
/// replace its body and media type. `X-Strict` is the status with which it rejects `stream_options`.
/// The response has the request's body in `X-Request`, if that is short.
pub fn start() -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let flag = format!("--upstream http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        runtime().block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let service = hyper::service::service_fn(respond);
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
    });
    flag
}

async fn respond(
    request: Request<Incoming>,
) -> Result<Response<UnsyncBoxBody<Bytes, Infallible>>, Infallible> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    let asked: Value = serde_json::from_slice(&body).unwrap_or_default();
    let number = |name| Some(head.headers.get(name)?.to_str().unwrap().parse::<usize>().unwrap());
    let tokens = number("x-tokens").unwrap_or(30);
    let rejection = number("x-strict").filter(|_| asked.get("stream_options").is_some());
    let is_streamed = asked["stream"] == true && rejection.is_none();
    let mut chunks = match head.uri.path() {
        _ if rejection.is_some() => vec![r#"{"detail":"stream_options is not permitted"}"#.into()],
        _ if let Some(body) = head.headers.get("x-body") => vec![body.to_str().unwrap().replace("\\n", "\n")],
        _ if !is_streamed => {
            let usage = json!({"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": 10 + tokens});
            let padding = "x".repeat(number("x-padding").unwrap_or(0));
            vec![format!(r#"{{"choices":[{{"message":{{"content":"{padding}"}}}}],"usage":{usage}}}"#)]
        }
        "/v1/messages" => anthropic(tokens),
        _ => openai(tokens, asked["stream_options"]["include_usage"] == true),
    }
    .into_iter()
    .map(Bytes::from)
    .collect::<Vec<_>>();

    let media_type = match head.headers.get("x-type") {
        Some(given) => given.to_str().unwrap(),
        None if is_streamed => "text/event-stream",
        None => "application/json",
    };
    let mut response = Response::builder()
        .status(rejection.or(number("x-status")).unwrap_or(200) as u16)
        .header("content-type", media_type)
        .header("trailer", "x-trailing-cost");
    if let (..1000, Ok(body)) = (body.len(), http::HeaderValue::from_bytes(&body)) {
        response = response.header("x-request", body);
    }
    if let Some(accepted) = head.headers.get("accept-encoding") {
        response = response.header("x-accepted", accepted);
    }
    if let Some(cost) = number("x-cost") {
        response = response.header("x-cost", cost);
    }
    if head.headers.contains_key("x-gzip") {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&chunks.concat()).unwrap();
        chunks = vec![gzip.finish().unwrap().into()];
        response = response.header("content-encoding", "gzip");
    }
    let trailers = number("x-trailing-cost")
        .map(|cost| HeaderMap::from_iter([("x-trailing-cost".parse().unwrap(), cost.into())]));
    let frames =
        stream::iter(chunks.into_iter().map(Frame::data).chain(trailers.map(Frame::trailers)));
    let frames = match number("x-stall") {
        Some(events) => frames.take(events).chain(stream::pending()).boxed(),
        None => frames.boxed(),
    };
    Ok(response.body(StreamBody::new(frames.map(Ok)).boxed_unsync()).unwrap())
}

fn openai(tokens: usize, includes_usage: bool) -> Vec<String> {
    let chunk = |choices: Value, usage: Value| {
        json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices, "usage": usage}).to_string()
    };
    let mut events =
        vec![chunk(json!([{"index": 0, "delta": {"content": "a"}}]), Value::Null); tokens];
    if includes_usage {
        events.push(chunk(
            json!([]),
            json!({"prompt_tokens": 10, "completion_tokens": tokens, "total_tokens": 10 + tokens}),
        ));
    }
    events.push("[DONE]".into());
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn anthropic(tokens: usize) -> Vec<String> {
    let usage =
        |output| json!({"input_tokens": 4, "cache_read_input_tokens": 6, "output_tokens": output});
    let message = json!({"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage(1)});
    let delta = json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}});
    let opening = [
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
    ];
    let closing = [
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage(tokens)}),
        json!({"type": "message_stop"}),
    ];
    let events = opening.into_iter().chain(vec![delta; tokens]).chain(closing);
    events
        .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
        .collect()
}
