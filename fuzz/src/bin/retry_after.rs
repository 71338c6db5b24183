//! Whatever a server says of a wait, a client pauses for no more than an hour.

#![no_main]

use http::{HeaderMap, HeaderValue, StatusCode};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let names = ["retry-after", "date", "retry-after-ms", "grpc-retry-pushback-ms"];
    let mut headers = HeaderMap::new();
    for (name, line) in names.into_iter().zip(bytes.split(|&byte| byte == b'\n')) {
        let Ok(value) = HeaderValue::from_bytes(line) else { return };
        headers.insert(name, value);
    }
    let wait = weirgate::tower::pushback(StatusCode::TOO_MANY_REQUESTS, &headers);
    assert!(wait.unwrap_or_default().as_secs() <= 3600);
});
