//! What the status page says when something is wrong.

use testkit::Redis;

use super::*;

#[test]
fn signing_in_takes_any_text_and_can_be_undone() {
    let mut command = weirgate("serve --limit 1/1h");
    command.env("WEIRGATE_ADMIN_TOKEN", "hunter2");
    let server = Server::run(command, folder(&[]));
    let browser = open(&server);
    browser.type_in("#sign-in input", &format!("hunter’2{ENTER}"));
    browser.await_text("not the admin token");
    browser.type_in("#sign-in input", &format!("hunter2{ENTER}"));
    browser.await_text("Nobody is banned");
    assert!(!browser.text().contains("not the admin token"));
    browser.click("#sign-out");
    browser.await_text("Admin token");
    assert_eq!(browser.evaluate("sessionStorage.length"), 0);
    assert!(!browser.text().contains("Nobody is banned"));

    a_reload_shows_its_error_and_leaves_the_filter_in_view(&browser);
}

fn a_reload_shows_its_error_and_leaves_the_filter_in_view(browser: &Browser) {
    let rules = |count| {
        (0..count).map(|n| format!("[[rule]]\nname='r{n}'\nlimit='5/1h'\n")).collect::<String>()
    };
    let server = Server::with_rules(&rules(30), "");
    browser.visit(&address_of(&server));
    browser.type_in("#filter input", &format!("r29{TAB}"));
    browser.await_text("1 of 30 match");
    std::fs::write(server.folder.path().join("rules.toml"), rules(2).replace("limit", "limt"))
        .unwrap();
    browser.await_texts(&["The last reload failed", "unknown key \"limt\"", "rules.toml:3"]);
    browser.fits_every_screen("reload");
    server.reload(&format!("store='redis://127.0.0.1:1'\n{}", rules(2)));
    browser.await_texts(&["A restart is needed to apply the change of store", "0 of 2 match"]);
    browser.await_true("document.querySelector('#filter input').checkVisibility()");
}

#[test]
fn an_instance_that_is_paused_or_stopped_is_not_called_healthy() {
    let mut server = Server::start("--limit 1/1h");
    let browser = open(&server);
    let is_silent = || {
        browser.await_text("This instance is not responding. The figures below are from");
        assert!(!browser.text().contains("Healthy"));
        assert_eq!(
            browser.evaluate("getComputedStyle(document.querySelector('main')).opacity"),
            "0.5"
        );
    };
    browser.await_text("Healthy");
    server.process.signal("STOP");
    is_silent();
    server.process.signal("CONT");
    browser.await_text("Healthy");
    server.process.kill();
    is_silent();

    while_redis_is_down_it_says_what_each_rule_does(&browser);
}

fn while_redis_is_down_it_says_what_each_rule_does(browser: &Browser) {
    let redis = Redis::start();
    redis.run("ACL SETUSER default -subscribe");
    let rule = |policy| {
        format!("[[rule]]\nname='{policy}-rule'\nlimit='5/1h'\non_store_failure='{policy}'\n")
    };
    let rules = ["allow", "local", "deny"].map(rule).concat();
    let server = Server::with_rules(&rules, &store_flags(&redis.url()));
    browser.visit(&address_of(&server));
    browser.await_text("Changes of bans and overrides do not reach this instance");
    drop(redis);
    assert_eq!(server.get("/").status(), 503);
    browser.await_texts(&["This list may be out of date", "Unknown, as the store is failing"]);
    find(browser, "127.0.0.1");
    browser.await_texts(&[
        "Under allow-rule, requests pass without a limit.",
        "Under local-rule, requests are limited by each instance alone.",
        "Under deny-rule, requests are refused with 503.",
        "The store is failing, so its use cannot be read.",
    ]);
    browser.fits_every_screen("outage");
}
