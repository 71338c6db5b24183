//! Any line of an export is refused, or can be imported twice with the same result.

#![no_main]

use weirgate::store::ExportLine;
use weirgate::{Limiter, Quota};

const STARTS: [&str; 5] = [
    "",
    "usage\t44f5b5a1f050162fa6ec4b9b0f8cff5c:617069\t84000\t1\tacme\t",
    "accounts\t44f5b5a1f050162fa6ec4b9b0f8cff5c:236163636f756e74\t1\t0\t0\tacme\taccount\t",
    "accounts\t44f5b5a1f050162fa6ec4b9b0f8cff5c:6170692331\t1\t0\t0\t\t",
    "overrides\t44f5b5a1f050162fa6ec4b9b0f8cff5c:617069\t1\t0\t0\t\tlimit\t",
];

libfuzzer_sys::fuzz_target!(|input: (u8, &str)| {
    let text = [STARTS[usize::from(input.0) % STARTS.len()], input.1].concat();
    let Ok(line) = text.parse::<ExportLine>() else { return };
    assert_eq!(line.to_string().parse::<ExportLine>().unwrap().to_string(), line.to_string());

    let limiter = Limiter::new("api", Quota::per_minute(5));
    let (registry, acme) = (limiter.registry(), weirgate::Key::from_account("acme"));
    let import = || {
        pollster::block_on(registry.import(vec![line.clone()])).unwrap();
        let usage = registry.usage().read_key("api", acme, weirgate::Day::MIN..=weirgate::Day::MAX);
        (usage.wait().unwrap(), limiter.peek(acme).wait().limit())
    };
    assert_eq!(import(), import());
});
