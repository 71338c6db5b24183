use serde_json::json;
use testkit::{assert_contains, eventually};

use super::receiver::{Receiver, SECRET, SILENT};
use super::*;
use crate::application::Application;

fn start(rules: &str, receiver: &Receiver, flags: &str) -> Server {
    Server::with_files(
        &(rules.to_owned() + &receiver.table()),
        flags,
        &[("secret", SECRET.as_bytes())],
    )
}

#[test]
fn an_event_is_retried_under_one_id_through_a_restart_and_follows_no_redirect() {
    let receiver = Receiver::start(307);
    let mut server = start(PLANS, &receiver, "");
    account(&server, "acme", &["a"]);
    assert_eq!([passes(&server, "a", 80), passes(&server, "b", 79)], [80, 79]);
    eventually("it is tried again", || {
        server.metric(r#"webhook_attempts_total{result="failed"}"#) >= 2.0
    });
    let shown = crate::admin::status(&server)["webhooks"].take();
    assert_contains!(shown["error"].as_str().unwrap(), "307");
    assert_eq!(shown["waiting"], 1);

    server.restart();
    receiver.respond_with(200);
    eventually("it is delivered", || {
        receiver.events(&[]) != json!([]) && server.metric("webhooks_waiting") == 0.0
    });
    let members = ["rule", "client", "quota", "threshold", "used", "limit"];
    assert_eq!(receiver.events(&members), json!([["api", "acme", "100/month", "80%", 80, 100]]));
    let calls = receiver.calls();
    let same = |call: &Value| json!([call["path"], call["headers"]["webhook-id"], call["body"]]);
    assert!(calls.iter().all(|call| same(call) == same(&calls[0])));

    // Neither a restart nor a reset raises the first event again.
    server.restart();
    call(&server, "/v1/reset", json!({"rule": "api", "account": "acme"}));
    assert_eq!(passes(&server, "a", 100), 100);
    eventually("the second event comes", || receiver.events(&[]).as_array().unwrap().len() > 1);
    assert_eq!(receiver.events(&["threshold"]), json!([["100%"], ["80%"]]));
}

#[test]
fn a_silent_receiver_holds_up_no_request_and_its_backlog_is_bounded() {
    let receiver = Receiver::start(SILENT);
    let server = start(
        "[[rule]]\nname = 'trial'\nkey = 'custom'\nlimit = '1 total'",
        &receiver,
        "--state-file none",
    );
    for first in (0..5120).step_by(64) {
        let checks =
            Vec::from_iter((first..first + 64).map(|key| json!({"rule": "trial", "key": key})));
        assert_eq!(server.call("/v1/check", json!({"checks": checks})).json()["allowed"], true);
    }
    eventually("the backlog is full", || server.metric("webhooks_dropped_total") > 0.0);
    assert_eq!(server.metric("webhooks_waiting"), 10_000.0);
    assert!(!receiver.calls().is_empty());
}

#[test]
fn an_estimate_raises_no_event_and_a_prepaid_balance_has_one_after_each_credit() {
    let receiver = Receiver::start(200);
    let rules = "[[rule]]\nname = 'api'\nkey = 'header:X-Key'\nlimit = '$0 total'\ncost = { from = 'header:X-Tokens', reserve = '$9' }";
    let server = start(rules, &receiver, &Application::start().flag());
    let spend = |dollars| {
        assert_eq!(
            with_key(&server, "a").header("X-Tokens", dollars).header("X-Pause", "600").status(),
            200
        );
    };
    for (id, events) in [("one", 1), ("two", 2)] {
        call(&server, "/v1/credits", json!({"rule": "api", "key": "a", "amount": "$10", "id": id}));
        spend("1");
        spend("7.5");
        eventually("the event comes", || receiver.events(&[]).as_array().unwrap().len() == events);
    }
    let expected = json!([["80%", "17.00", "20.00"], ["80%", "8.50", "10.00"]]);
    assert_eq!(receiver.events(&["threshold", "used", "limit"]), expected);
}

#[test]
fn a_budget_that_refuses_before_it_is_exactly_full_has_its_last_event() {
    let receiver = Receiver::start(200);
    let server = start(
        &PLANS.replace("limit = '100/month'", "limit = '$0.01/month'\ncost = '$0.003'"),
        &receiver,
        "",
    );
    assert_eq!(passes(&server, "a", 4), 3);
    eventually("both events come", || receiver.calls().len() == 2);
    assert_eq!(
        receiver.events(&["threshold", "used"]),
        json!([["100%", "0.009"], ["80%", "0.009"]])
    );
}
