//! Using the status page while its figures change.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use super::*;

const RULES: &str = "[[rule]]\nname = 'login'\npath = '/login'\nlimit = '5/1m'";

/// Runs `test` while six clients are being refused, and the busiest keeps changing.
fn with_refusals(browser: &Browser, server: &Server, test: impl FnOnce()) {
    let port = server.port;
    std::thread::scope(|scope| {
        let (_running, stopped) = channel::<()>();
        scope.spawn(move || {
            let goes_on = |_: &u32| {
                stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout)
            };
            for round in (0..2000).take_while(goes_on) {
                for n in 0..6 {
                    let request = testkit::get(port, "/login").from(&format!("127.0.0.{}", 10 + n));
                    let times = if round / 4 % 6 == n { 8 } else { 1 };
                    (0..times).for_each(|_| drop(request.send()));
                }
            }
        });
        browser.await_true("document.querySelectorAll('#heaviest li').length == 6");
        test();
    });
}

fn await_change(browser: &Browser) {
    let total = || browser.evaluate("document.querySelector('#refused').textContent");
    let before = total();
    eventually("the figures change", || total() != before);
}

#[test]
fn focus_clicks_and_selections_survive_updates() {
    let server = Server::with_rules(RULES, "");
    let browser = &open(&server);
    with_refusals(browser, &server, || {
        let focused = || browser.evaluate("document.activeElement.textContent");
        browser.tab_to("127.0.0.");
        let mut reached = std::collections::BTreeSet::new();
        for n in 0..6 {
            let client = focused();
            if n % 3 == 0 {
                await_change(browser);
            }
            assert_eq!(focused(), client);
            reached.insert(client.as_str().unwrap().to_owned());
            browser.press(&[TAB]);
        }
        assert!(reached.into_iter().eq((10..16).map(|n| format!("127.0.0.{n}"))));

        let row = "#heaviest li:nth-child(5)";
        let select = format!(
            "(getSelection().selectAllChildren(document.querySelector('{row} .figure')), `${{getSelection()}}`)"
        );
        let selected = browser.evaluate(&select);
        await_change(browser);
        assert_eq!(browser.evaluate("`${getSelection()}`"), selected);
        assert_ne!(selected, "");

        let client = browser.evaluate(&format!("document.querySelector('{row} a').textContent"));
        browser.click_slowly(&format!("{row} a"), || await_change(browser));
        browser.await_text(&format!("{} is refused by login", client.as_str().unwrap()));
        browser.evaluate("history.back()");
        eventually("the focus is back on its row", || focused() == client);
    });
    a_dialog_returns_the_focus_to_its_card_if_its_button_has_gone(browser, &server);
}

fn a_dialog_returns_the_focus_to_its_card_if_its_button_has_gone(
    browser: &Browser,
    server: &Server,
) {
    for (n, keys) in
        [&['1', 'h', ENTER][..], &[TAB, TAB, TAB, ENTER], &[ESCAPE]].into_iter().enumerate()
    {
        let client = format!("127.0.0.{}", 10 + n);
        find(browser, &client);
        browser.await_text(&format!("as {client}"));
        browser.click("[value=ban]");
        server.call("/v1/bans", json!({"rule": "login", "key": client, "ttl": "1h"}));
        browser.await_text("Lift the ban");
        browser.press(keys);
        browser.await_true("!document.querySelector('dialog').open");
        assert_eq!(browser.evaluate("document.activeElement.matches('article')"), true);
    }
}
