//! Any target has a normal form, and any pattern can be tried on it.

#![no_main]

use weirgate_rules::rules::{Case, PathPattern, Target, segments};

libfuzzer_sys::fuzz_target!(|input: (&str, &[u8])| {
    let target = Target::parse(input.1);
    let normal = target.interpretations().next().unwrap();
    assert!(segments(normal).all(|segment| !matches!(segment, b"" | b"." | b"..")));
    if let Ok(pattern) = input.0.parse::<PathPattern>() {
        assert!(target.interpretations().all(|path| pattern.matches(path, Case::Any) || !pattern.matches(path, Case::Exact)));
    }
});
