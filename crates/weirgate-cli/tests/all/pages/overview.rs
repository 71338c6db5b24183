//! The operator's questions: who uses the most, who is about to run out, and who is shed.

use super::*;
use crate::application::Application;
use crate::capacity::{occupy, rule};

#[test]
fn an_account_is_seen_found_given_credits_and_a_tier_and_downloaded_by_keyboard_on_a_phone() {
    let rules =
        "[[rule]]\nname='models'\nkey='custom'\nlimit='$100/month'\ntiers.pro.limit='$900/month'";
    let server = Server::with_rules(rules, "");
    let browser = open(&server);
    browser.await_texts(&[
        "No client has sent a request lately",
        "Nobody has used 80% of a quota",
        "Nobody is banned",
    ]);
    browser.fits_every_screen("empty");

    let odd = format!("=1+1,\"{MARKUP}");
    for (name, key) in [("Acme Rockets", "sk-1"), (&odd, "sk-2")] {
        call(&server, "/v1/accounts", json!({"name": name, "keys": [key]}));
    }
    for (key, model, dollars) in
        [("sk-1", "large", "80"), ("sk-1", "small", "5.25"), ("sk-2", MARKUP, "0.0042")]
    {
        call(
            &server,
            "/v1/check",
            json!({"rule": "models", "key": key, "model": model, "dollars": dollars}),
        );
    }
    browser.await_texts(&[
        "$85.25 from 2 clients",
        "$0.0042",
        "$100/month in models: $85.25 used, $14.75 left",
        "Accounts (2)",
    ]);
    assert_eq!(names_in(&browser, "#heaviest"), json!(["Acme Rockets", odd]));
    assert_eq!(names_in(&browser, "#near-quota"), json!(["Acme Rockets"]));
    browser.fits_every_screen("overview");

    let keys = |text: &str| browser.press(&Vec::from_iter(text.chars()));
    keys(&format!("{TAB}rocket{ENTER}"));
    browser.await_texts(&[
        "Acme Rockets is within its limits",
        "By day",
        "large\t1\t$80.00",
        "small\t1\t$5.25",
    ]);
    browser.fits_every_screen("account");
    browser.tab_to("Change the tier");
    keys(&format!("{ENTER}p"));
    browser.await_text("models: from $100/month to $900/month.");
    keys(&format!("{TAB}{ENTER}"));
    browser
        .await_texts(&["Acme Rockets now has the tier pro, in place of no tier", "$814.75 left"]);
    browser.tab_to("Add credits");
    keys(&format!("{ENTER}$1,000"));
    browser.await_text(
        "This adds $1,000.00 to $900/month, which makes it $1,900.00 until its period ends",
    );
    keys(&format!("{TAB}inv_1{ENTER}"));
    browser.await_text("Added $1,000.00 for Acme Rockets under models. It has $1,814.75 left.");
    keys(&format!("{ENTER}5{TAB}inv_1{ENTER}"));
    browser.await_text("Nothing was added");

    browser.await_text("Credits add $1,000.00 to $900/month.");
    let today = browser.evaluate("new Date().toISOString().slice(0, 10)");
    let file = |name| format!("usage-{name}until-{}.csv", today.as_str().unwrap());
    browser.tab_to("Download as CSV");
    let csv = browser.download(&file("Acme-Rockets-"), || browser.press(&[ENTER]));
    assert_contains!(csv, "day,model", ",large,1,1,80", ",small,1,1,5.25");
    assert_eq!(csv.lines().count(), 3);

    browser.click("#client a");
    browser.await_text("Nobody has used 80% of a quota");
    browser.click("#download");
    let csv = browser.download(&file(""), || browser.click("dialog .primary"));
    assert_contains!(csv, "Acme Rockets,", "\"'=1+1,\"\"<img");
    browser.click("#heaviest li:nth-child(2) a");
    browser.await_text(&format!("{MARKUP}\t1\t$0.0042"));
    assert_eq!(browser.evaluate("document.querySelectorAll('img, body script').length"), 0);

    it_uses_only_documented_routes(&browser);
    it_shows_who_is_shed(&browser);
}

fn it_uses_only_documented_routes(browser: &Browser) {
    let called = browser.evaluate("performance.getEntriesByType('resource').filter((it) => it.initiatorType == 'fetch').map((it) => new URL(it.name).pathname)");
    let called = called.as_array().unwrap();
    assert!(called.contains(&json!("/v1/credits")));
    let paths = &crate::admin::document()["paths"];
    called.iter().for_each(|route| assert!(paths[route.as_str().unwrap()].is_object(), "{route}"));
}

fn it_shows_who_is_shed(browser: &Browser) {
    let rules = rule("capacity = '1 at once'\nmax_delay = '0s'")
        + "[[rule]]\nname = 'all'\ncapacity = 'auto'";
    let server = Server::with_rules(&rules, &Application::start().flag());
    browser.visit(&address_of(&server));
    browser.await_texts(&["Healthy", "Capacity: not reached yet"]);
    assert!(!browser.text().contains("shedding"));
    let _held = occupy(&server, "127.0.0.2");
    assert_eq!(server.get("/").from("127.0.0.3").statuses(), [503; 7]);

    browser.await_texts(&[
        "Overloaded",
        "site is shedding requests",
        "0 delayed and 7 shed",
        "127.0.0.3\n7 shed",
        "127.0.0.2\nnot shed",
    ]);
    assert_eq!(names_in(browser, "#overloads"), json!(["127.0.0.3", "127.0.0.2"]));
    browser.await_text("7 refused by site");
    browser.fits_every_screen("overload");
    browser.click("#overloads a");
    browser.await_text("127.0.0.3 is being shed by site.");
}
