//! The admin API and the status page, on descriptors.

use serde_json::{Value, json};
use testkit::get;

use super::*;
use crate::browser::{Browser, ENTER};

fn service() -> Service {
    let limit = yearly(2);
    let descriptors = format!(
        "- {{ key: route, value: login, descriptors: [{{ key: remote_address, {limit} }}] }}\n\
         - {{ key: user, {limit} }}\n\
         - {{ key: path, value: '<img/src=x>\"\\', {limit} }}\n\
         - {{ key: file, value: 'f*', share_threshold: true, {limit} }}\n\
         - {{ key: user, value: probe }}"
    );
    Service::start(&descriptors, "")
}

fn call(service: &Service, route: &str, body: &Value, more: Value) -> Value {
    let mut body = body.clone();
    body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    let response = service.server.call(&format!("/v1/{route}"), body);
    assert_eq!(response.status, 200, "{}", response.body);
    response.json()
}

#[test]
fn a_descriptor_can_be_looked_up_reset_banned_and_overridden() {
    let service = service();
    let entries = json!([{"key": "user", "value": "b"}]);
    let sent = json!({"entries": [{"key": "new", "value": "a"}], "limit": {"requestsPerUnit": 2, "unit": "YEAR"}});
    let login = "route=login,remote_address=2001:db8::1";
    for (descriptor, named) in [
        (descriptor(login), json!({"domain": "edge", "descriptor": login})),
        (descriptor("user=b"), json!({"descriptor": entries})),
        (descriptor("user="), json!({"descriptor": "user="})),
        (descriptor("user=10.0.0.0/8"), json!({"descriptor": "user=10.0.0.0/8"})),
        (descriptor("user=192.0.2.1"), json!({"rule": "edge:user", "key": "192.0.2.1"})),
        (descriptor("path=<img/src=x>\"\\"), json!({"descriptor": "path=<img/src=x>\"\\"})),
        (with_limit("user=c", 2, YEAR), json!({"descriptor": "user=c"})),
        (with_limit("new=a", 2, YEAR), json!({"descriptor": sent})),
        (with_limit("new=b", 2, YEAR), json!({"rule": "edge:*", "key": "new=b"})),
    ] {
        let passes = || is_ok(&service.send([descriptor.clone()]));
        let call = |route, more| call(&service, route, &named, more);
        assert_eq!([(); 3].map(|()| passes()), [true, true, false], "{named}");
        let quotas = call("peek", json!({}))["quotas"].take();
        assert_eq!(quotas.as_array().unwrap().last().unwrap()["used"], 2, "{named}");

        call("overrides", json!({"limit": "3/year"}));
        assert_eq!([passes(), passes()], [true, false], "{named}");
        assert_eq!(call("overrides/remove", json!({}))["removed"], true);
        assert_eq!(call("reset", json!({}))["reset"], true);
        assert!(passes(), "{named}");

        call("bans", json!({"ttl": "300d"}));
        let banned = service.send([Descriptor {
            hits_addend: costing("a=a", 0).hits_addend,
            ..descriptor.clone()
        }]);
        assert!(!passes() && wait(&banned) > Some(299 * 86_400), "{named}");
        assert_eq!(call("bans/remove", json!({}))["removed"], true);
        assert!(passes(), "{named}");
    }
    let label = r#"decisions_total{rule="edge:path=<img/src=x>%22%5C",outcome="allowed"}"#;
    assert_eq!(service.server.metric(label), 5.0);
}

#[test]
fn a_ban_holds_whatever_limit_is_sent_and_is_listed_with_its_address() {
    let service = service();
    call(&service, "bans", &json!({"descriptor": "user=192.0.2.1", "ttl": "1h"}), json!({}));
    assert!(!is_ok(&service.send([with_limit("user=192.0.2.1", 99, MONTH)])));
    call(&service, "bans", &json!({"descriptor": "file=f1", "ttl": "1h"}), json!({}));
    assert!(!is_ok(&service.send([with_limit("file=f2", 99, YEAR)])));
    let listed = get(service.server.admin, "/v1/bans?rule=edge:user").send().json();
    assert_eq!(listed["items"][0]["client"], "192.0.2.1");

    for (body, status, detail) in [
        (json!({"descriptor": "user=probe"}), 404, "is exempt"),
        (json!({"descriptor": "usr=a"}), 404, "matches no limit"),
        (json!({"descriptor": "route=login,remote_address=192.0.2.0/24"}), 400, "one address"),
        (json!({"descriptor": "user=a", "domain": "edgy"}), 404, "did you mean"),
        (json!({"descriptor": "user"}), 400, "key=value"),
        (json!({"descriptor": "user=a", "rule": "edge:user"}), 400, "either"),
    ] {
        let response = service.server.call("/v1/reset", body);
        assert_eq!(response.status, status);
        testkit::assert_contains!(response.body, detail);
    }
}

#[test]
fn a_counter_for_a_sent_limit_is_reported_and_reset_with_its_descriptor() {
    let service = service();
    let send = || figures(&service.send([with_limit("user=a", 5, MONTH)]));
    assert_eq!(send(), [(true, 4)]);
    let limit = json!({"requestsPerUnit": 5, "unit": "MONTH"});
    let as_sent =
        json!({"descriptor": {"entries": [{"key": "user", "value": "a"}], "limit": limit}});
    let response = call(&service, "peek", &as_sent, json!({}));
    assert_eq!([&response["limit"], &response["remaining"]], [5, 4]);
    assert_eq!(service.server.call("/v1/check", as_sent).status, 400);

    let plain = json!({"descriptor": "user=a"});
    let response = call(&service, "peek", &plain, json!({}));
    testkit::assert_contains!(response["detail"].as_str().unwrap(), "edge:*");
    assert_eq!(call(&service, "reset", &plain, json!({}))["reset"], true);
    assert_eq!(call(&service, "peek", &plain, json!({})).get("detail"), None);
    assert_eq!(send(), [(true, 4)]);
}

#[test]
fn the_status_page_shows_the_descriptors_and_resets_a_client() {
    let service = service();
    let login = ["route=login,remote_address=2001:db8::1"];
    assert_eq!(service.passes(&login), [true, true, false]);
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", service.server.admin));
    let texts = [
        "Envoy's rate limit service",
        "edge:route=login,remote_address",
        "2/year per remote_address",
        "No limit on edge:user=probe",
        "<img/src=x>",
    ];
    browser.await_texts(&texts);
    browser.click("#heaviest a");
    browser.await_text("Refused until");
    browser.fits_every_screen("envoy");
    browser.click("button[value=reset]");
    browser.click("dialog .primary");
    browser.await_text("0 used, 2 left");
    assert_eq!(service.passes(&login), [true]);

    service.send([with_limit("new=a", 7, YEAR), descriptor("user=2001:db8::1")]);
    browser.type_in("#find input", &format!("new=a{ENTER}"));
    browser.await_texts(&["depends on the limit that Envoy sends", "A window of year\n1 used"]);
    assert!(!browser.text().contains("4294967295"));
    browser.type_in("#find input", &format!("user=2001:db8::1{ENTER}"));
    browser.await_text("counted by user, as 2001:db8::1\n");
}

#[test]
fn an_entry_for_an_exact_value_is_found_by_that_value_and_listed_by_its_descriptor() {
    let limit = yearly(1);
    let descriptors = format!(
        "- {{ key: user, {limit} }}\n- {{ key: user, value: al, {limit} }}\n- {{ key: user, value: bo, {limit} }}"
    );
    let service = Service::start(&descriptors, "");
    assert_eq!(service.passes(&["user=al"]), [true, false]);
    let row = crate::admin::list(&service.server, "/v1/status", "")["most_refused"][0].clone();
    assert_eq!(row["client"], "user=al");
    for question in [json!({"key": "al"}), json!({"id": row["id"], "rule": row["rule"]})] {
        let rules = call(&service, "lookup", &question, json!({}))["rules"].clone();
        assert_eq!(rules.as_array().unwrap().len(), 1, "{rules}");
        assert_eq!([&rules[0]["rule"], &rules[0]["has_room"]], [&row["rule"], &json!(false)]);
    }
}
