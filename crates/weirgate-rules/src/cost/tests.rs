use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderMap;

use super::Cost::{AtLeast, Exact};
use super::llm::Usage;
use super::{Cost, Ending, Reader};

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream; charset=utf-8";
const LINES: &str = "application/x-ndjson";

const DELTA: &str =
    r#"{"choices":[{"delta":{"content":"a \"usage\":{\"total_tokens\":1} \\"}}],"usage":null}"#;
const CHAT_USAGE: &str = r#"{"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":30,"total_tokens":39,"prompt_tokens_details":{"cached_tokens":4}}}"#;
const START: &str = r#"{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20,"output_tokens":1}}}"#;

fn events(documents: &[&str]) -> String {
    documents.iter().map(|document| format!("event: x\ndata: {document}\n\n")).collect()
}

fn reader(source: &str, content_type: &str, coding: &str) -> Reader {
    let mut headers = HeaderMap::new();
    headers.insert("content-type", content_type.parse().unwrap());
    headers.insert("content-encoding", coding.parse().unwrap());
    Reader::new(&source.parse().unwrap(), &headers)
}

/// The cost of `body`. Asserts that it is the same wherever the body is split, with either line
/// ending, and when it is compressed.
#[track_caller]
fn cost(source: &str, content_type: &str, body: &str, ending: Ending) -> Cost {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(body.as_bytes()).and(zlib.write_all(body.as_bytes())).unwrap();
    let forms = [
        ("identity", body.into()),
        ("identity", body.replace('\n', "\r\n").into()),
        ("gzip", gzip.finish().unwrap()),
        ("deflate", zlib.finish().unwrap()),
    ];
    let mut costs = Vec::new();
    for (coding, bytes) in forms {
        let halves = (0..=bytes.len()).map(|at| vec![&bytes[..at], &bytes[at..]]);
        for chunks in halves.chain([bytes.chunks(1).collect()]) {
            let mut reader = reader(source, content_type, coding);
            chunks.into_iter().for_each(|chunk| reader.read_data(chunk));
            costs.push(reader.cost(ending));
        }
    }
    costs.dedup();
    assert_eq!(costs.len(), 1, "{costs:?} for {body}");
    costs[0]
}

#[track_caller]
fn tokens(content_type: &str, body: &str) -> Cost {
    cost("llm", content_type, body, Ending::Whole)
}

#[test]
fn openai() {
    assert_eq!(tokens(JSON, CHAT_USAGE), Exact(39));
    assert_eq!(tokens(EVENTS, &events(&[DELTA, DELTA, CHAT_USAGE, "[DONE]"])), Exact(39));
    let embeddings =
        r#"{"data":[{"embedding":[0.5,-1e3]}],"usage":{"prompt_tokens":8,"total_tokens":8}}"#;
    assert_eq!(tokens(JSON, embeddings), Exact(8));
}

#[test]
fn a_response_that_is_completed_across_chunks() {
    let created = r#"{"type":"response.created","response":{"usage":null}}"#;
    let completed = r#"{"type":"response.completed","response":{"output":[{"text":"}"}],"usage":{"input_tokens":5,"output_tokens":7,"total_tokens":12}}}"#;
    assert_eq!(tokens(EVENTS, &events(&[created, completed])), Exact(12));
}

#[test]
fn anthropics_later_counts_replace_the_earlier() {
    let stream =
        |usage| events(&[START, &format!(r#"{{"type":"message_delta","usage":{usage}}}"#)]);
    let repeated = r#"{"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20,"output_tokens":50}"#;
    assert_eq!(tokens(EVENTS, &stream(repeated)), Exact(180));
    assert_eq!(tokens(EVENTS, &stream(r#"{"input_tokens":null,"output_tokens":50}"#)), Exact(180));
}

#[test]
fn anthropics_input_may_come_only_at_the_end() {
    let start = r#"{"message":{"usage":{"input_tokens":0,"output_tokens":0}}}"#;
    let delta = r#"{"usage":{"input_tokens":70,"output_tokens":5}}"#;
    assert_eq!(tokens(EVENTS, &events(&[start, delta])), Exact(75));
}

#[test]
fn anthropics_compaction_counts() {
    let body = r#"{"usage":{"input_tokens":20,"output_tokens":3,"iterations":[{"input_tokens":900,"output_tokens":40,"cache_creation":{"input_tokens":1}},{"input_tokens":20,"output_tokens":3}]}}"#;
    assert_eq!(tokens(JSON, body), Exact(963));
}

#[test]
fn gemini_ollama_and_llama_cpp() {
    let first = r#"{"usageMetadata":{"promptTokenCount":4,"totalTokenCount":4}}"#;
    let last = r#"{"usageMetadata":{"promptTokenCount":4,"candidatesTokenCount":6,"thoughtsTokenCount":20}}"#;
    assert_eq!(tokens(JSON, &format!("[{first}\n,\n{last}]")), Exact(30));
    assert_eq!(tokens(EVENTS, &events(&[first, last])), Exact(30));

    let done = r#"{"message":{"content":""},"done":true,"prompt_eval_count":26,"eval_count":9}"#;
    assert_eq!(tokens(LINES, &format!("{{\"done\":false}}\n{done}\n")), Exact(35));

    let timings = r#"{"timings":{"cache_n":3,"prompt_n":4,"prompt_ms":1.5,"predicted_n":8}}"#;
    assert_eq!(tokens(EVENTS, &events(&[DELTA, timings])), Exact(15));
    assert_eq!(tokens(JSON, r#"{"tokens_predicted":8,"tokens_evaluated":7}"#), Exact(15));
}

#[test]
fn the_responses_to_a_list_of_prompts_add_up() {
    let native = r#" [{"tokens_evaluated":5000,"tokens_predicted":500},{"tokens_evaluated":1,"tokens_predicted":1}]"#;
    assert_eq!(tokens(JSON, native), Exact(5502));
    assert_eq!(tokens(JSON, &format!("[{CHAT_USAGE},{CHAT_USAGE}]")), Exact(78));
}

#[test]
fn an_event_may_have_several_lines_or_not_be_json() {
    let body =
        ": a comment with \" and {\n\ndata: {\ndata: \"usage\":\ndata: {\"total_tokens\": 7}}\n\n";
    assert_eq!(tokens(EVENTS, body), Exact(7));
}

#[test]
fn what_the_model_writes_is_never_usage() {
    let body = r#"{"usage":{"input_tokens":50,"output_tokens":9},"content":[{"input":{"usage":{"input_tokens":0,"output_tokens":1}}}],"metadata":{"usage":{"total_tokens":9999}}}"#;
    assert_eq!(tokens(JSON, body), Exact(59));
}

#[test]
fn without_usage_each_event_is_a_token() {
    assert_eq!(tokens(EVENTS, &events(&[DELTA, "{}", "{}", "[DONE]"])), AtLeast(3));
    assert_eq!(tokens(EVENTS, &events(&[r#"{"usage":{"total_tokens":0}}"#; 2])), AtLeast(2));
}

#[test]
fn an_interrupted_stream_is_exact_only_after_its_last_count() {
    let cut = |documents| cost("llm", EVENTS, &events(documents), Ending::Interrupted);
    assert_eq!(cut(&[DELTA, DELTA]), AtLeast(2));
    assert_eq!(cut(&[START, DELTA]), AtLeast(131));
    assert_eq!(cut(&[CHAT_USAGE]), AtLeast(39));
    assert_eq!(cut(&[DELTA, CHAT_USAGE, CHAT_USAGE]), AtLeast(39));
    assert_eq!(cut(&[DELTA, CHAT_USAGE]), Exact(39));
}

#[test]
fn a_pointer_finds_its_number_and_no_other() {
    let at = |pointer, body| cost(&format!("json:{pointer}"), JSON, body, Ending::Whole);
    assert_eq!(
        at("/a/cost", r#"{"cost":1,"a":{"b":{"cost":2},"cost":3},"ab":{"cost":4}}"#),
        Exact(3)
    );
    assert_eq!(at("/1/a~1b", r#"[{"a/b":1},{"a\/b":"2.5"},{"a/b":9}]"#), Exact(3));
    assert_eq!(at("/cost", r#"{"cost":0}"#), Exact(0));
    assert_eq!(at("/cost", r#"{"cost":1e30}"#), Exact(u64::MAX));
    for nothing in [r#"{"cost":-1}"#, r#"{"cost":null}"#, r#"{"cost":[5]}"#, "<html>"] {
        assert_eq!(at("/cost", nothing), AtLeast(0));
    }
}

#[test]
fn a_response_that_cannot_be_decoded_reports_no_cost() {
    for coding in ["br", "gzip"] {
        let mut reader = reader("llm", JSON, coding);
        reader.read_data(CHAT_USAGE.as_bytes());
        assert_eq!(reader.cost(Ending::Whole), AtLeast(0));
    }
}

#[test]
fn a_stated_total_wins_and_a_later_zero_erases_nothing() {
    assert_eq!(tokens(JSON, r#"{"usage":{"total_tokens":0}}"#), Exact(0));
    let body = r#"{"usage":{"prompt_tokens":50,"completion_tokens":9,"total_tokens":40}}"#;
    assert_eq!(tokens(JSON, body), Exact(40));

    let start =
        r#"{"message":{"usage":{"input_tokens":5000,"output_tokens":1,"total_tokens":5001}}}"#;
    let delta = r#"{"usage":{"input_tokens":0,"output_tokens":2000}}"#;
    assert_eq!(tokens(EVENTS, &events(&[start, delta])), Exact(7000));

    let first = r#"{"usageMetadata":{"promptTokenCount":10,"candidatesTokenCount":20,"totalTokenCount":30}}"#;
    let last = r#"{"usageMetadata":{"promptTokenCount":90,"totalTokenCount":90}}"#;
    assert_eq!(tokens(EVENTS, &events(&[first, last])), Exact(90));
    assert_eq!(tokens(JSON, &format!("[{first},{last}]")), Exact(90));
}

#[test]
fn an_error_costs_what_came_before_it() {
    let error = r#"{"error":{"message":"busy"}}"#;
    for body in
        [error, r#"{"error":"busy"}"#, r#"{"object":"error"}"#, r#"[{"error":{"code":503}}]"#]
    {
        assert_eq!(tokens(JSON, body), Exact(0));
    }
    assert_eq!(tokens(EVENTS, &events(&[START, r#"{"type":"error"}"#])), Exact(131));
    assert_eq!(tokens(EVENTS, &events(&[&[DELTA; 27][..], &[error]].concat())), Exact(20));
    for no_error in [r#"{"error":null}"#, r#"{"error":""}"#, r#"{"choices":[{"error":"a"}]}"#] {
        assert_eq!(tokens(JSON, no_error), AtLeast(1));
    }
}

fn kinds(reader: &Reader) -> [u64; 6] {
    let Usage { input, cache_read, cache_write, cache_write_1h, output, reasoning } =
        reader.usage().unwrap().0;
    [input, cache_read, cache_write, cache_write_1h, output, reasoning]
}

/// The kinds are input, cache read, cache write, one-hour cache write, output and reasoning.
#[test]
fn each_shape_gives_its_token_kinds_and_model_name() {
    for (body, expected) in [
        (
            r#"{"model":"m","usage":{"prompt_tokens":100,"completion_tokens":50,"total_tokens":150,"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":10},"completion_tokens_details":{"reasoning_tokens":30}}}"#,
            [30, 60, 10, 0, 20, 30],
        ),
        // xAI does not include reasoning in the output.
        (
            r#"{"model":"m","usage":{"prompt_tokens":10,"completion_tokens":5,"total_tokens":45,"completion_tokens_details":{"reasoning_tokens":30}}}"#,
            [10, 0, 0, 0, 5, 30],
        ),
        (r#"{"model":"m","usage":{"total_tokens":8}}"#, [8, 0, 0, 0, 0, 0]),
        (
            r#"{"model":"m","x_groq":{"usage":{"prompt_tokens":7,"completion_tokens":2,"total_tokens":9}}}"#,
            [7, 0, 0, 0, 2, 0],
        ),
        (
            r#"{"response":{"model":"m","usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60,"cache_write_tokens":10},"output_tokens":50,"output_tokens_details":{"reasoning_tokens":30},"total_tokens":150}}}"#,
            [30, 60, 10, 0, 20, 30],
        ),
        (
            r#"{"model":"m","usage":{"input_tokens":100,"input_tokens_details":{"cached_tokens":60},"output_tokens":50,"total_tokens":150}}"#,
            [40, 60, 0, 0, 50, 0],
        ),
        (
            r#"{"model":"m","usage":{"input_tokens":3,"cache_read_input_tokens":60,"cache_creation_input_tokens":10,"cache_creation":{"ephemeral_5m_input_tokens":6,"ephemeral_1h_input_tokens":4},"output_tokens":50,"output_tokens_details":{"thinking_tokens":30}}}"#,
            [3, 60, 6, 4, 20, 30],
        ),
        (
            r#"{"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"toolUsePromptTokenCount":5,"candidatesTokenCount":20,"thoughtsTokenCount":30,"totalTokenCount":155},"modelVersion":"m"}"#,
            [45, 60, 0, 0, 20, 30],
        ),
        (
            r#"{"interaction":{"model":"m","usage":{"total_input_tokens":100,"total_cached_tokens":60,"total_tool_use_tokens":5,"total_output_tokens":20,"total_thought_tokens":30}}}"#,
            [45, 60, 0, 0, 20, 30],
        ),
        (
            r#"{"model":"m","prompt_eval_count":26,"prompt_eval_cached_count":20,"eval_count":9}"#,
            [6, 20, 0, 0, 9, 0],
        ),
        (
            r#"{"usage":{"inputTokens":3,"cacheReadInputTokens":60,"cacheWriteInputTokens":10,"outputTokens":50,"totalTokens":123}}"#,
            [3, 60, 10, 0, 50, 0],
        ),
        (
            r#"{"generation":"a","prompt_token_count":7,"generation_token_count":2}"#,
            [7, 0, 0, 0, 2, 0],
        ),
        (r#"{"inputTextTokenCount":7,"results":[{"tokenCount":2}]}"#, [7, 0, 0, 0, 2, 0]),
        (
            r#"{"usage":{"billed_units":{"input_tokens":7,"output_tokens":2},"tokens":{"input_tokens":507,"output_tokens":4}}}"#,
            [7, 0, 0, 0, 2, 0],
        ),
        (r#"{"meta":{"billed_units":{"input_tokens":7.0}}}"#, [7, 0, 0, 0, 0, 0]),
        (
            r#"{"delta":{"usage":{"tokens":{"input_tokens":7,"output_tokens":2}}}}"#,
            [7, 0, 0, 0, 2, 0],
        ),
        (
            r#"{"response":{"meta":{"billed_units":{"input_tokens":7,"output_tokens":2}}}}"#,
            [7, 0, 0, 0, 2, 0],
        ),
    ] {
        let total = Exact(expected.iter().sum());
        assert_eq!([tokens(JSON, body), tokens(EVENTS, &events(&[DELTA, body]))], [total; 2]);
        let mut reader = reader("llm", JSON, "identity");
        reader.read_data(body.as_bytes());
        assert_eq!(kinds(&reader), expected, "{body}");
        assert_eq!(reader.usage().unwrap().1, body.contains(r#":"m""#).then_some("m"));
    }
}

fn bedrock_message(kind: &str, payload: &str) -> Vec<u8> {
    let headers = [b"\x0d:message-type\x07\0", &[kind.len() as u8][..], kind.as_bytes()].concat();
    let lengths = [16 + headers.len() + payload.len(), headers.len(), 0];
    let prelude = lengths.map(|length| (length as u32).to_be_bytes());
    [prelude.as_flattened(), &headers, payload.as_bytes(), &[0; 4]].concat()
}

#[test]
fn bedrocks_event_streams_and_headers() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    let event = |payload: &str| bedrock_message("event", payload);
    let wrapped = |inner: &str| {
        event(&format!(r#"{{"bytes":"{}","p":"abc"}}"#, BASE64_STANDARD.encode(inner)))
    };
    let delta = event(r#"{"contentBlockIndex":0,"delta":{"text":"a"}}"#);
    let usage = event(
        r#"{"metrics":{"latencyMs":9},"usage":{"inputTokens":7,"outputTokens":2,"totalTokens":9}}"#,
    );
    let metrics = r#"{"outputText":"a","amazon-bedrock-invocationMetrics":{"inputTokenCount":7,"outputTokenCount":2,"cacheReadInputTokenCount":60}}"#;
    for (messages, expected) in [
        (vec![delta.clone(), event(&"x".repeat(2 << 20)), usage], Exact(9)),
        (vec![wrapped(r#"{"outputText":"a"}"#), wrapped(metrics)], Exact(69)),
        (vec![wrapped(START), wrapped(r#"{"usage":{"output_tokens":50}}"#)], Exact(180)),
        (vec![wrapped(START), wrapped(&metrics.replace(":60", ":0"))], Exact(129)),
        (vec![bedrock_message("exception", r#"{"message":"busy"}"#)], Exact(0)),
        (vec![delta; 3], AtLeast(3)),
    ] {
        for size in [1, 5, 4096, usize::MAX] {
            let mut reader = reader("llm", "application/vnd.amazon.eventstream", "identity");
            messages.concat().chunks(size).for_each(|chunk| reader.read_data(chunk));
            assert_eq!(reader.cost(Ending::Whole), expected);
        }
    }

    let headers = [("input", 7), ("output", 2), ("cache-write-input", 10)].map(|(kind, tokens)| {
        (format!("x-amzn-bedrock-{kind}-token-count").parse().unwrap(), tokens.into())
    });
    let mut reader = Reader::new(&"llm".parse().unwrap(), &HeaderMap::from_iter(headers));
    reader.read_data(br#"{"outputs":[{"text":"a"}]}"#);
    assert_eq!((reader.cost(Ending::Whole), kinds(&reader)), (Exact(19), [7, 0, 10, 0, 2, 0]));
}
