use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::HeaderMap;

use super::Cost::{AtLeast, Exact};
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

/// It must be the same wherever the body is split, with either line end, and when it is compressed.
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
fn the_answers_to_a_list_of_prompts_add_up() {
    let native = r#" [{"tokens_evaluated":5000,"tokens_predicted":500},{"tokens_evaluated":1,"tokens_predicted":1}]"#;
    assert_eq!(tokens(JSON, native), Exact(5502));
    assert_eq!(tokens(JSON, &format!("[{CHAT_USAGE},{CHAT_USAGE}]")), Exact(78));
}

#[test]
fn an_event_may_have_several_lines_or_be_no_json() {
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
    assert_eq!(tokens(EVENTS, &events(&[START, r#"{"type":"error"}"#])), AtLeast(131));
}

#[test]
fn a_stream_that_is_cut_is_exact_only_after_its_last_count() {
    let cut = |documents| cost("llm", EVENTS, &events(documents), Ending::Cut);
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
fn an_answer_that_cannot_be_decoded_shows_nothing() {
    for coding in ["br", "gzip"] {
        let mut reader = reader("llm", JSON, coding);
        reader.read_data(CHAT_USAGE.as_bytes());
        assert_eq!(reader.cost(Ending::Whole), AtLeast(0));
    }
}
