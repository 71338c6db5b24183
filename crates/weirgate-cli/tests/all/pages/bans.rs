//! The list of bans, on a store that instances share.

use testkit::Cluster;

use super::*;
use crate::admin::list;

const RULES: &str = "
[[rule]]
name = 'site'
limit = '30/1h'
[[rule]]
name = 'login'
path = '/login'
key = ['query:user', 'ip']
limit = '5/1m'
[[rule]]
name = 'api'
path = '/api'
key = 'bearer'
limit = '5/1m'
";

#[test]
fn bans_are_set_listed_found_and_lifted_for_a_whole_cluster() {
    let cluster = Cluster::start();
    let [here, there] = [(); 2].map(|()| Server::with_rules(RULES, &store_flags(&cluster.url())));
    let browser = open(&here);

    a_typed_time_is_taken_as_it_is(&browser, &there);
    a_new_ban_appears_after_two_are_lifted(&browser, &there);
    many_bans_are_counted_ordered_and_found(&browser, &there);

    browser.await_text("2 instances");
    assert!(!browser.text().contains("different rules"));
    here.reload(&RULES.replace("'login'", "'renamed'"));
    browser.await_text("The instances on this store run different rules: 1 of 2 runs this one's");
    browser.click("#client a");
    browser.type_in("#bans input", "203.0.113.9");
    browser.await_text("dormant here");
    browser.click("#bans li button");
    confirm(&browser, "This ends a ban", "203.0.113.9 under login.");
}

fn ban(server: &Server, address: &str, ttl: &str) {
    call(server, "/v1/bans", json!({"rule": "site", "key": address, "ttl": ttl}));
}

fn a_typed_time_is_taken_as_it_is(browser: &Browser, there: &Server) {
    let request = there.get("/").from("127.0.0.2");
    assert_eq!(request.status(), 200);
    browser.set_screen("light", 360);
    find(browser, "127.0.0.2");
    browser.await_text("1 used, 29 left");
    browser.click("[value=ban]");
    browser.press(&['5', 'm']);
    confirm(
        browser,
        "This refuses 127.0.0.2 on every request, for 5m, until",
        "Banned 127.0.0.2 under site for 5m",
    );
    assert!(
        (240_000..=300_000)
            .contains(&list(there, "/v1/bans", "")["items"][0]["ttl_ms"].as_u64().unwrap())
    );
    eventually("the other instance refuses", || request.status() == 429);

    ban(there, "127.0.0.2", "49h");
    let day = browser.evaluate(
        "new Date(Date.now() + 49 * 3600e3).toLocaleString('en', {month: 'short', day: 'numeric'})",
    );
    browser.await_text(&format!("Banned until {}, ", day.as_str().unwrap()));
    browser.click("#client a");
}

fn a_new_ban_appears_after_two_are_lifted(browser: &Browser, there: &Server) {
    ban(there, "127.0.0.3", "1h");
    browser.await_text("Bans (2)");
    for address in ["127.0.0.2", "127.0.0.3"] {
        browser.double_click(&format!("[aria-label='Lift the ban of {address}']"));
        browser.await_text("resets its own quotas of up to a day");
        browser.double_click("dialog .primary");
        browser.await_text(&format!("Lifted the ban of {address} under site."));
        assert_eq!(browser.evaluate("document.querySelector('dialog').open"), false);
    }
    ban(there, "127.0.0.4", "1h");
    browser.await_text("Bans (1)");
    browser.evaluate("document.querySelector('#bans li:not(.gone) a').focus()");
    call(there, "/v1/bans/remove", json!({"rule": "site", "key": "127.0.0.4"}));
    ban(there, "127.0.0.5", "1h");
    eventually("it appears", || names_in(browser, "#bans") == json!(["127.0.0.5"]));
}

fn many_bans_are_counted_ordered_and_found(browser: &Browser, there: &Server) {
    (10..77).for_each(|n| ban(there, &format!("192.0.2.{n}"), &format!("{n}h")));
    call(there, "/v1/accounts", json!({"name": "acme", "keys": ["sk-1"]}));
    call(there, "/v1/bans", json!({"rule": "api", "account": "acme", "ttl": "90h"}));
    call(
        there,
        "/v1/bans",
        json!({"rule": "login", "key": ["alice", "203.0.113.9"], "ttl": "80h"}),
    );
    let id = call(there, "/v1/bans", json!({"rule": "api", "key": "sk-2"}))["id"].take();
    browser.visit(&browser.evaluate("location.origin").to_string().replace('"', ""));
    browser.await_text("Bans (71)");
    let pair = "#0b8922c1 203.0.113.9";
    assert_eq!(
        names_in(browser, "#bans"),
        json!(["acme", pair, "192.0.2.76", "192.0.2.75", "192.0.2.74"])
    );
    browser.click("#bans .more");
    browser.await_true("document.querySelectorAll('#bans li').length == 71");
    browser.type_in("#bans input", "2.1");
    browser.await_text("10 found");

    let digest = format!("#{}", &id.as_str().unwrap()[..8]);
    for (typed, shown) in [("alice", pair), (&digest, &digest), ("203.0.113.9", pair)] {
        find(browser, typed);
        browser.await_text(&format!("{shown} is refused by"));
    }
}
