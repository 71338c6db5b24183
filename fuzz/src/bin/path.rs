//! Any target has a normal form, and any pattern can be tried on it.

#![no_main]
#![allow(dead_code)]

#[path = "../../../crates/weirgate-cli/src/rules/path.rs"]
mod path;
#[path = "../../../crates/weirgate-cli/src/rules/pattern.rs"]
mod pattern;

use pattern::{Case, PathPattern};

libfuzzer_sys::fuzz_target!(|input: (&str, &[u8])| {
    let target = path::Target::parse(input.1);
    let normal = target.states().next().unwrap();
    assert!(path::segments(normal).all(|segment| !matches!(segment, b"" | b"." | b"..")));
    if let Ok(pattern) = input.0.parse::<PathPattern>() {
        assert!(target.states().all(|path| pattern.matches(path, Case::Any) || !pattern.matches(path, Case::Exact)));
    }
});
