//! Finding the counter that a client's requests use.

use super::*;

#[test]
fn what_is_typed_finds_the_counter_that_requests_use_and_no_other() {
    let rules = format!(
        "trusted_proxies='127.0.0.1'\nforward_auth_headers='none'\n\
        [[rule]]\nname='cdn'\npath='/cdn'\nkey='header:CF-Connecting-IP'\nlimit='1/1h'\n\
        [[rule]]\nname='hourly'\npath='/api'\nkey='bearer'\nlimit='1/1h'\ntiers.pro={{limit='9/1h',keys=['{}']}}\n\
        [[rule]]\nname='plans'\npath='/plans'\nkey='query:key'\nlimit='1/1h'\ntier='header:X-Plan'\ntiers.pro.limit='9/1h'\n\
        [[rule]]\nname='office'\nclients='192.0.2.1'\nexempt=true",
        sha256("gold")
    );
    let server = Server::with_rules(&rules, "");
    let with_token = |token| server.get("/api").header("Authorization", format!("Bearer {token}"));
    assert_eq!(
        server.get("/cdn").header("CF-Connecting-IP", "198.51.100.4").statuses(),
        [200, 429]
    );
    assert_eq!(with_token("tok1").statuses(), [200, 429]);
    let browser = open(&server);

    find(&browser, "198.51.100.4");
    browser.await_text("198.51.100.4 is refused by cdn");
    find(&browser, "Bearer tok1");
    browser.await_text("is refused by hourly");
    assert!(!browser.evaluate("location.href").to_string().contains("tok1"));
    find(&browser, "192.0.2.1");
    browser.await_text("192.0.2.1 is exempt by office");

    an_address_is_kept_apart_from_a_rule_that_counts_keys(&browser, &server);
    an_unknown_tier_is_shown_and_not_chosen(&browser, &server);

    assert_eq!(with_token("gold").statuses(), [200; 3]);
    let id = call(&server, "/v1/lookup", json!({"key": "gold"}))["rules"][1]["id"].take();
    call(&server, "/v1/bans", json!({"rule": "hourly", "id": id, "ttl": "1h"}));
    browser.click("#client a");
    browser.click("#bans a");
    browser.await_texts(&[
        "9/1h\n33%\n3 used",
        "Tier pro, as at its last request here",
        "Banned by hand",
    ]);
    assert!(!browser.text().contains("1/1h"));
}

fn an_address_is_kept_apart_from_a_rule_that_counts_keys(browser: &Browser, server: &Server) {
    find(browser, "127.0.0.7");
    browser.await_text("Nothing is recorded for it");
    assert!(!browser.text().contains("Ban…") && !browser.text().contains("Show "));

    assert_eq!(server.get("/api").from("127.0.0.7").status(), 200);
    browser.await_text("This is only about requests without bearer");
    browser.click("[value=ban]");
    browser.type_in("dialog [name=ttl]", "1m");
    confirm(
        browser,
        "This affects only its requests without bearer.",
        "Banned 127.0.0.7 under hourly",
    );
    browser.await_text("Only its requests without bearer are refused by hourly.");
    assert!(!browser.text().contains("127.0.0.7 is refused"));
    call(server, "/v1/bans/remove", json!({"rule": "hourly", "key": {"ip": "127.0.0.7"}}));
}

fn an_unknown_tier_is_shown_and_not_chosen(browser: &Browser, server: &Server) {
    let id = call(server, "/v1/lookup", json!({"key": "k"}))["rules"][2]["id"].take();
    call(server, "/v1/check", json!({"rule": "plans", "id": id, "tier": "pro", "cost": 2}));
    find(browser, "k");
    browser.await_texts(&[
        "may be refused by plans",
        "1/1h, if it has no tier",
        "9/1h, if it has the tier pro",
        "2 used, 7 left",
    ]);
    assert_eq!(
        browser.evaluate(
            "[...document.querySelectorAll('#client select')].some((it) => it.checkVisibility())"
        ),
        false
    );
    assert!(!browser.text().contains("within its limits"));
}
