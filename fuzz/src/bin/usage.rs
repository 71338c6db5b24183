//! Any response is read without a panic and wherever it is split, and no text in it passes for usage.

#![no_main]

use http::HeaderMap;
use serde_json::{Value, json};
use weirgate_rules::cost::{Cost, Ending, Reader};

fn read(source: &str, [content_type, coding]: [&str; 2], body: &[u8], size: usize) -> Cost {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", content_type.parse().unwrap());
    headers.insert("content-encoding", coding.parse().unwrap());
    let mut reader = Reader::new(&source.parse().unwrap(), &headers);
    body.chunks(size).for_each(|chunk| reader.read_data(chunk));
    let cost = reader.cost(Ending::Whole);
    let (Cost::Exact(tokens) | Cost::AtLeast(tokens)) = cost;
    assert!(reader.usage().is_none_or(|(usage, _)| usage.total() <= tokens));
    cost
}

const JSON: [&str; 2] = ["application/json", "identity"];
const EVENTS: [&str; 2] = ["text/event-stream", "identity"];
const BEDROCK: [&str; 2] = ["application/vnd.amazon.eventstream", "identity"];

/// Token counts where several providers put them, and a total.
fn check_total(bytes: &[u8], size: usize) {
    let Some(numbers) = bytes.first_chunk::<6>() else { return };
    let [total, input, cached, written, output, reasoning] =
        numbers.map(|byte| u64::from(byte).pow(3));
    for usage in [
        json!({"usage": {"total_tokens": total, "prompt_tokens": input, "completion_tokens": output,
            "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
            "completion_tokens_details": {"reasoning_tokens": reasoning}}}),
        json!({"usage": {"totalTokens": total, "inputTokens": input, "outputTokens": output,
            "cacheReadInputTokens": cached, "cacheWriteInputTokens": written}}),
        json!({"usageMetadata": {"totalTokenCount": total, "promptTokenCount": input,
            "cachedContentTokenCount": cached, "candidatesTokenCount": output, "thoughtsTokenCount": reasoning}}),
    ] {
        let cost = read("llm", JSON, usage.to_string().as_bytes(), size);
        assert!(total == 0 || cost == Cost::Exact(total));
    }
}

fn bedrock_message(payload: &[u8]) -> Vec<u8> {
    [&(16 + payload.len() as u32).to_be_bytes()[..], &[0; 8], payload, &[0; 4]].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&size, bytes)) = input.split_first() else { return };
    let size = usize::from(size) + 1;
    for source in ["llm", "json:/a/1"] {
        for (kind, body) in [(JSON, bytes), (BEDROCK, bytes), (BEDROCK, &bedrock_message(bytes))] {
            assert_eq!(read(source, kind, body, size), read(source, kind, body, usize::MAX));
        }
        for kind in [EVENTS, [JSON[0], "gzip"], [EVENTS[0], "deflate"]] {
            read(source, kind, bytes, size);
        }
    }

    check_total(bytes, size);

    let written: Value =
        serde_json::from_slice(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into());
    let response = json!({"choices": written, "usage": {"total_tokens": 77}, "z": written});
    let stream = format!(
        "data: {response}\n\ndata: {}\r\n\r\ndata: [DONE]\n\n",
        json!({"choices": written})
    );
    assert_eq!(read("llm", JSON, format!("{response:#}").as_bytes(), size), Cost::Exact(77));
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
