//! Any line is a record or is skipped, and no text that a client chose changes who or when it was.

#![no_main]
#![allow(dead_code)]

#[path = "../../../crates/weirgate-cli/src/replay/log/format/mod.rs"]
mod format;

use format::{Parser, Sender, Wanted};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let mut parser = Parser::new(Wanted {
        headers: vec!["user-agent".into()],
        forwarding: "forwarded".into(),
        bytes: true,
    });
    let client = b"192.0.2.1 - ";
    let time = b" [05/Mar/2026:12:00:00 +0000] \"";
    for line in
        [text, &[text, time].concat(), &[br#"{"ts":1,"request":{"client_ip":"a","#, text].concat()]
    {
        _ = parser.parse(line).map(|record| record.request().is_some());
    }
    let user: Vec<u8> = text.iter().copied().filter(|&byte| byte != b'"').collect();
    let record = parser.parse(&[client, &user[..], time, text].concat()).unwrap();
    assert_eq!(
        (record.sender, record.time),
        (Sender::Address([192, 0, 2, 1].into()), 1_772_712_000_000_000)
    );
});
