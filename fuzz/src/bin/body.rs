//! Any body is read without a panic, and a value that a plain parser finds is found or is marked as
//! ambiguous.

#![no_main]

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;
use weirgate_rules::content::{self, Content, Field, Format};

fn read(content_type: &[u8], body: &[u8], field: &Field) -> Option<Content> {
    let headers =
        HeaderMap::from_iter([(http::header::CONTENT_TYPE, content_type.try_into().ok()?)]);
    Some(Content::read(
        &Bytes::copy_from_slice(body),
        &Format::of(&headers).ok()?,
        std::slice::from_ref(field),
    ))
}

fn assert_found(content_type: &str, body: &[u8], field: &str, value: &[u8]) {
    let field = field.parse().unwrap();
    let content = read(content_type.as_bytes(), body, &field).unwrap();
    let found = content.get(&field).unwrap();
    assert!(found.ambiguity.is_some() || found.values.iter().any(|other| other == value));
}

/// Asking for a stream's usage changes nothing else.
fn check_prompt(body: &[u8]) {
    let format = Format::of(&HeaderMap::new()).unwrap();
    let prompt = |body: &[u8]| Content::default().with_prompt(body, &format).prompt.unwrap();
    assert!(prompt(body).text_bytes <= body.len());
    let Some(edited) = content::with_usage_option(body) else { return };
    assert!(!prompt(&edited).lacks_usage_option);
    let Ok(Value::Object(mut before)) = serde_json::from_slice(body) else { return };
    let mut after: serde_json::Map<String, Value> = serde_json::from_slice(&edited).unwrap();
    for members in [&mut before, &mut after] {
        members.retain(|name, _| !name.eq_ignore_ascii_case("stream_options"));
    }
    assert_eq!(before, after);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check_prompt(bytes);
    const MULTIPART: &str = "multipart/form-data; boundary=X";
    let field = "/a/0".parse().unwrap();
    for content_type in [MULTIPART, "application/json", "text/plain"] {
        read(content_type.as_bytes(), bytes, &field);
    }
    if let Some(at) = bytes.iter().position(|&byte| byte == b'\n') {
        read(&bytes[..at], &bytes[at + 1..], &field);
    }

    let json: Value = serde_json::from_slice(bytes).unwrap_or_default();
    for pointer in ["/a", "/a/b", "/a/0"] {
        if let Some(text) = json.pointer(pointer).and_then(Value::as_str) {
            assert_found("text/plain", bytes, pointer, text.as_bytes());
        }
    }
    for (_, value) in form_urlencoded::parse(bytes).filter(|(name, _)| name == "a") {
        assert_found("application/x-www-form-urlencoded", bytes, "a", value.as_bytes());
    }
    let part = |name: &str, value: &[u8]| {
        [
            format!("--X\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n").as_bytes(),
            value,
            b"\r\n",
        ]
        .concat()
    };
    let form = [&part("other", bytes)[..], &part("a", b"alice"), b"--X--\r\n"].concat();
    assert_found(MULTIPART, &form, "a", b"alice");
});
