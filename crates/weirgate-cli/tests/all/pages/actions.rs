//! Finding out why a client is refused, and doing something about it.

use testkit::Cluster;

use super::*;
use crate::application::Application;

#[test]
fn a_refused_key_is_reset_from_its_row() {
    let rules = format!(
        "[[rule]]\nname='api'\nkey='header:X-Key'\nlimit='2/1h'\nexcept='/{MARKUP}'\n\
         [[rule]]\nname='trial'\nlimit='1/1h'\nshadow=true"
    );
    let server = Server::with_rules(&rules, "");
    let browser = open(&server);
    browser.await_text("Nobody has been refused");
    let request = server.get("/").header("X-Key", MARKUP);
    assert_eq!(request.statuses(), [200, 200, 429, 429, 429]);
    browser.await_texts(&[
        "Healthy",
        "3 refused",
        "1 shadow-refused",
        "trial shadow\twould be 1",
        MARKUP,
    ]);
    browser.await_true("document.querySelector('path.refused').getAttribute('d').includes('v-')");

    browser.click("#most-refused .client");
    browser.await_texts(&["is refused by api", "Refused for another", "2 used and 0 left of 2/1h"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, body script').length"), 0);
    browser.click("[value=reset]");
    browser.await_texts(&["Reset the use of #", "0 used and 2 left of 2/1h"]);
    browser.click("[value=reset]");
    browser.await_text("Nothing was reset");
    assert_eq!(request.status(), 200);
}

#[test]
fn what_is_typed_finds_the_counter_that_requests_use() {
    let rules = "trusted_proxies='127.0.0.1'\nforward_auth_headers='none'\n\
        [[rule]]\nname='cdn'\npath='/cdn'\nkey='header:CF-Connecting-IP'\nlimit='1/1h'\n\
        [[rule]]\nname='hourly'\npath='/api'\nkey='bearer'\nlimit='1/1h'\n\
        [[rule]]\nname='daily'\npath='/api'\nkey='bearer'\nlimit='1/1d'\n\
        [[rule]]\nname='plans'\npath='/plans'\nkey='query:key'\nlimit='1/1h'\ntier='header:X-Plan'\ntiers.pro.limit='9/1h'";
    let server = Server::with_rules(rules, "");
    let behind_cdn = server.get("/cdn").header("CF-Connecting-IP", "198.51.100.4");
    assert_eq!(behind_cdn.statuses(), [200, 429]);
    assert_eq!(server.get("/api").header("Authorization", "Bearer tok1").statuses(), [200, 429]);
    assert_eq!(server.get("/plans?key=k").header("X-Plan", "pro").statuses(), [200; 2]);
    let browser = open(&server);

    look_up(&browser, "198.51.100.4");
    browser.await_text("refused by cdn");
    browser.click("[value=reset]");
    browser.await_text("Reset the use of");
    assert_eq!(behind_cdn.status(), 200);

    look_up(&browser, "Bearer tok1");
    browser.await_text("refused by hourly and daily");
    look_up(&browser, "tok11");
    browser.await_text("Nothing is recorded for this key");

    look_up(&browser, "k");
    browser.await_text("refused with no tier, and allowed with pro");
    browser.click("#tier [value=pro]");
    browser.await_texts(&[
        "would be allowed now",
        "2 used and 7 left of 9/1h",
        "Tier pro, as you or its token gave it",
    ]);
}

#[test]
fn a_ban_and_an_override_are_set_and_ended_for_a_whole_cluster() {
    let cluster = Cluster::start();
    let application = Application::start();
    let rules = "[[rule]]\nname='api'\nlimit=['3/1h', '2 at once']\ntiers.pro.limit='50/1h'";
    let flags = format!("{} {}", store_flags(&cluster.url()), application.flag());
    let [here, there] = [(); 2].map(|()| Server::with_rules(rules, &flags));
    let request = there.get("/").from("127.0.0.2");
    let _stream = there.get("/").from("127.0.0.2").header("X-Endless", "1").open();
    let browser = open(&here);
    browser.await_text("Bans whole fleet");
    look_up(&browser, "127.0.0.2");
    browser.await_texts(&["1 used and 2 left of 3/1h", "1 of 2 concurrency slots held"]);

    browser.click("[value=ban]");
    browser.type_in("#ban input", &format!("soon{ENTER}"));
    browser.await_text("That failed: ttl");
    browser.type_in("#ban input", &format!("3h{ENTER}"));
    browser.await_texts(&[
        "Banned 127.0.0.2 under api for 3h",
        "Banned for another 3 h",
        "127.0.0.2\tapi\tin 3 h",
    ]);
    eventually("the other instance has the ban", || there.metric("bans") == 1.0);
    assert_eq!(request.status(), 429);
    browser.click("[value=reset]");
    browser.await_text("Its ban stays until you lift it");
    browser.click("#bans .end");
    browser.await_text("Lifted the ban of 127.0.0.2 under api");
    eventually("the client passes", || request.status() == 200);

    let has_limit = |limit: &str| {
        eventually("the limit changes", || {
            request.send().field("ratelimit-policy").contains(limit)
        });
    };
    browser.click("[value=override]");
    browser.type_in("#override [name=limit]", &format!("70/1h,900/1d{ENTER}"));
    browser.await_text("Gave 127.0.0.2 70/1h and 900/1d under api, for good");
    has_limit("q=70;");
    browser.await_text("An override gives it 70/1h");
    browser.click("[value=override]");
    browser.click("#override [value=pro]");
    browser.type_in("#override [name=ttl]", &format!("7d{ENTER}"));
    browser.await_text("the tier pro under api, for 7d. That replaces 70/1h and 900/1d");
    has_limit("q=50;");
    browser.click("#overrides .client");
    browser.await_text("Tier pro, by its override");
    browser.click("#overrides .end");
    browser.await_text("Ended the override of 127.0.0.2 under api");
    has_limit("q=3;");
}

#[test]
fn a_ban_that_has_no_effect_is_said_to_have_none() {
    let rules = |name| {
        format!(
            "[[rule]]\nname='{name}'\nlimit='1/1h'\n[[rule]]\nname='office'\nclients='192.0.2.1'\nexempt=true"
        )
    };
    let server = Server::with_rules(&rules("api"), "");
    server.call("/v1/bans", json!({"rule": "api", "key": "192.0.2.1", "ttl": "1h"}));
    let browser = open(&server);
    browser.await_text("192.0.2.1\tapi");
    browser.click("#bans .client");
    browser.await_text("192.0.2.1 is exempt by office");
    server.reload(&rules("renamed"));
    browser.await_text("api dormant");
    browser.click("#bans .end");
    browser.await_text("Lifted the ban of 192.0.2.1 under api");
    assert_eq!(server.metric("bans"), 0.0);
}

#[test]
fn a_long_list_of_overrides_is_shown_bit_by_bit() {
    let server =
        Server::with_rules("[[rule]]\nname='api'\nlimit='1/1h'\ntiers.pro.limit='9/1h'", "");
    let overrides: Vec<_> =
        (0..25).map(|n| json!({"key": format!("192.0.2.{n}"), "tier": "pro"})).collect();
    assert_eq!(server.call("/v1/overrides", json!({"overrides": overrides})).status, 200);
    let browser = open(&server);
    browser.await_true("document.querySelectorAll('#overrides tbody tr').length == 10");
    browser.click("#overrides .more");
    browser.await_true("document.querySelectorAll('#overrides tbody tr').length == 25");
    browser.click("#overrides .end");
    browser.await_text("under every rule.");
    assert_eq!(server.metric("overrides"), 24.0);
}
