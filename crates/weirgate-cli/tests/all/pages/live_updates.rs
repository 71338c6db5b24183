//! Using the status page while its figures change.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::*;

const RULES: &str = "
[[rule]]
name = 'login'
path = '/login'
limit = '5/1m'
[[rule]]
name = 'api'
path = '/api/**'
key = 'header:X-API-Key'
limit = ['20/1s', '1000/day']
tiers.pro.limit = '200/1s'
[[rule]]
name = 'search'
path = '/api/search'
limit = '10/1s'
shadow = true
";

/// Runs `test` while ten clients are being refused, and the most refused one keeps changing.
fn with_refusals(test: impl FnOnce(&Browser)) {
    let server = Server::with_rules(RULES, "");
    let browser = open(&server);
    let port = server.port;
    std::thread::scope(|scope| {
        let (_running, stopped) = channel::<()>();
        scope.spawn(move || {
            let goes_on = |_: &u32| {
                stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
            };
            for round in (0..2000).take_while(goes_on) {
                for n in 0..10 {
                    let request = testkit::get(port, "/login").from(&format!("127.0.0.{}", 10 + n));
                    let times = if round / 4 % 10 == n { 8 } else { 1 };
                    (0..times).for_each(|_| drop(request.send()));
                }
            }
        });
        browser.await_true("document.querySelectorAll('#most-refused tbody tr').length == 10");
        test(&browser);
    });
}

fn await_change(browser: &Browser) {
    let total = || browser.evaluate("document.querySelector('#refused').textContent");
    let before = total();
    eventually("the figures change", || total() != before);
}

#[test]
fn focus_clicks_and_selections_survive_updates() {
    with_refusals(|browser| {
        // The field and its button come first.
        browser.press(&[TAB, TAB]);
        let focused = || browser.evaluate("document.activeElement.textContent");
        let mut reached = std::collections::BTreeSet::new();
        for n in 0..10 {
            browser.press(&[TAB]);
            let client = focused();
            if n % 3 == 0 {
                await_change(browser);
            }
            assert_eq!(focused(), client);
            reached.insert(client.as_str().unwrap().to_owned());
        }
        assert!(reached.into_iter().eq((10..20).map(|n| format!("127.0.0.{n}"))));

        let last = focused();
        browser.press(&[ENTER]);
        browser.await_text(&format!("{} is refused by login", last.as_str().unwrap()));
        browser.press(&[TAB, TAB, ENTER]);
        await_change(browser);
        browser.press(&[ENTER]);
        browser.await_text(&format!("Banned {} under login for 1h", last.as_str().unwrap()));
        browser.await_text("Lift the ban");
        browser.press(&[TAB, TAB]);
        assert_eq!(focused(), "Lift the ban");
        browser.press(&[ENTER]);
        browser.await_text("Lifted the ban");

        let row = "#most-refused tr:nth-child(5)";
        let select = format!(
            "(getSelection().selectAllChildren(document.querySelector('{row} .number')), `${{getSelection()}}`)"
        );
        let selected = browser.evaluate(&select);
        await_change(browser);
        await_change(browser);
        assert_eq!(browser.evaluate("`${getSelection()}`"), selected);
        assert_ne!(selected, "");

        let client =
            browser.evaluate(&format!("document.querySelector('{row} .client').textContent"));
        browser.click_slowly(&format!("{row} .client"), || await_change(browser));
        browser.await_text(&format!("{} is refused by login", client.as_str().unwrap()));
    });
}

#[test]
fn a_dialog_returns_the_focus_to_its_card_if_its_button_has_gone() {
    let server = Server::with_rules(RULES, "");
    let browser = open(&server);
    let (submit, cancel, escape) = (&[ENTER][..], &[TAB, TAB, ENTER][..], &[ESCAPE][..]);
    for (n, keys) in [submit, cancel, escape].into_iter().enumerate() {
        let client = format!("127.0.0.{}", 10 + n);
        server.get("/login").from(&client).send();
        look_up(&browser, &client);
        browser.await_text(&format!("as {client}."));
        browser.click("#rule-statuses [value=ban]");
        server.call("/v1/bans", json!({"rule": "login", "key": client, "ttl": "1h"}));
        browser.await_text("Lift the ban");
        browser.press(keys);
        browser.await_true("!document.querySelector('#ban').open");
        assert_eq!(
            browser.evaluate("document.activeElement.matches('#rule-statuses article')"),
            true
        );
    }
}

#[test]
fn on_a_phone_the_result_scrolls_into_view() {
    with_refusals(|browser| {
        browser.set_screen("dark", 375);
        browser.click("#most-refused tr:nth-child(10) .client");
        browser.await_text("Refused for another");
        browser.await_true("(({top, bottom}) => top >= 0 && bottom <= innerHeight)(document.querySelector('#result').getBoundingClientRect())");
        browser.fits_every_screen("status");
    });
}
