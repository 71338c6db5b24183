//! The official Python clients of OpenAI and Anthropic, unchanged.

use std::process::Command;

use serde_json::{Value, json};
use testkit::assert_contains;

use crate::command::*;
use crate::llm_upstream;

#[test]
fn sdks_are_charged_their_tokens_and_retry_only_where_that_helps() {
    let rule = |name, limit| {
        format!(
            "[[rule]]\nname = '{name}'\nbody = {{ model = '{name}' }}\nkey = 'bearer or header:X-API-Key'\n\
             limit = '{limit}'\ncost = {{ from = 'llm' }}\n"
        )
    };
    let rules = rule("brief", "40/2s") + &rule("long", "40/1d") + &rule("vision", "40000/1d");
    let server = Server::with_rules(&rules, &llm_upstream::start());
    let run = finish(
        Command::new(testkit::program(&["python3"]))
            .args(["-c", include_str!("sdks.py"), &format!("http://127.0.0.1:{}", server.port)])
            .env("no_proxy", "*"),
    );
    let report: Value = serde_json::from_str(&run.out).unwrap_or_else(|_| panic!("{}", run.err));
    for sdk in ["openai", "anthropic"] {
        assert_eq!(report[sdk]["texts"], json!(vec!["a".repeat(30); 3]));
        assert_contains!(
            report[sdk]["error"].as_str().unwrap(),
            "allows 40/1d, and the 0 left do not cover this request's prompt and its cap on output. Try again in"
        );
        assert_eq!(server.used("long", sdk), 40);
    }
    assert_eq!((&report["image"], server.used("vision", "openai")), (&"a".repeat(30).into(), 40));
    // One refusal for each SDK, since an immediate retry would be refused again.
    assert_eq!(server.metric(r#"decisions_total{rule="long",outcome="refused"}"#), 2.0);
    assert!(server.metric(r#"decisions_total{rule="brief",outcome="refused"}"#) <= 2.0);
}
