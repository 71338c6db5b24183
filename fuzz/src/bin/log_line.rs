//! Any line is a record or is skipped, and no text that a client chose changes who or when it was.

#![no_main]

use weirgate_replay::format::{Parser, Sender, Wanted, custom_layout};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let wanted = Wanted { headers: vec!["host".into()], forwarding: "forwarded".into() };
    let mut parser = Parser::new(&wanted, None);
    let client = b"192.0.2.1 - ";
    let time = b" [05/Mar/2026:12:00:00 +0000] \"";
    for line in
        [text, &[text, time].concat(), &[br#"{"ts":1,"request":{"client_ip":"a","#, text].concat()]
    {
        _ = parser.parse(line).map(|reading| reading.record.request().is_some());
    }
    let user: Vec<u8> = text.iter().copied().filter(|&byte| byte != b'"').collect();
    let record = parser.parse(&[client, &user[..], time, text].concat()).unwrap().record;
    assert_eq!(
        (record.sender, record.time),
        (Sender::Address([192, 0, 2, 1].into()), 1_772_712_000_000_000)
    );

    // The first line is a format, in either way of giving one, and the second is read by it.
    let text = String::from_utf8_lossy(text);
    let (format, line) = text.split_once('\n').unwrap_or((&text, ""));
    if let Ok(layout) = custom_layout(format) {
        _ = Parser::new(&wanted, Some(&layout)).parse(line.as_bytes());
        _ = layout.stops_at(line.as_bytes());
    }
    parser.take_remark(format!("#Fields: {format}").as_bytes());
    _ = parser.parse(line.as_bytes());
});
