//! Any answer is read without a panic and wherever it is split, and no text in it passes for usage.

#![no_main]
#![allow(dead_code)]

#[path = "../../../crates/weirgate-cli/src/cost/mod.rs"]
mod cost;

use cost::{Cost, Ending, Reader};
use http::HeaderMap;
use serde_json::{Value, json};

fn read(source: &str, [content_type, coding]: [&str; 2], body: &[u8], size: usize) -> Cost {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", content_type.parse().unwrap());
    headers.insert("content-encoding", coding.parse().unwrap());
    let mut reader = Reader::new(&source.parse().unwrap(), &headers);
    body.chunks(size).for_each(|chunk| reader.read_data(chunk));
    reader.cost(Ending::Whole)
}

const JSON: [&str; 2] = ["application/json", "identity"];
const EVENTS: [&str; 2] = ["text/event-stream", "identity"];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, bytes)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    for source in ["llm", "json:/a/1"] {
        assert_eq!(read(source, JSON, bytes, size), read(source, JSON, bytes, usize::MAX));
        for kind in [EVENTS, [JSON[0], "gzip"], [EVENTS[0], "deflate"]] {
            read(source, kind, bytes, size);
        }
    }

    let written: Value =
        serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    let answer = json!({"choices": written, "usage": {"total_tokens": 77}, "z": written});
    let stream =
        format!("data: {answer}\n\ndata: {}\r\n\r\ndata: [DONE]\n\n", json!({"choices": written}));
    assert_eq!(read("llm", JSON, format!("{answer:#}").as_bytes(), size), Cost::Exact(77));
    assert_eq!(read("llm", EVENTS, stream.as_bytes(), size), Cost::Exact(77));

    if let Some(units) =
        written.pointer("/a/1").and_then(Value::as_u64).filter(|&units| units < 1 << 53)
    {
        assert_eq!(
            read("json:/a/1", JSON, written.to_string().as_bytes(), size),
            Cost::Exact(units)
        );
    }
});
