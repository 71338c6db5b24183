//! The replay report.

use super::*;
use crate::replay::{gets, line, ordinary_day};

#[test]
fn the_replay_report_has_charts_and_keeps_markup_as_text() {
    let flood = (0..200).map(|second| {
        line(
            "192.0.2.1",
            1000 + second / 4,
            &format!("GET /{MARKUP}{} HTTP/1.1", "x".repeat(200)),
            404,
        )
    });
    let users =
        (0..900).map(|n| line(&format!("198.51.100.{}", n * n % 97), n, "GET / HTTP/1.1", 200));
    let home = folder(&[("log", (users.chain(flood).collect::<String>() + MARKUP).as_bytes())]);
    assert_eq!(
        finish(weirgate("replay --limit 30/1m --html report.html log").current_dir(home.path()))
            .code,
        0
    );

    let browser = Browser::open(&format!("file://{}/report.html", home.path().display()));
    browser.await_texts(&["1,100 requests, 170 refused", MARKUP]);
    assert_eq!(browser.evaluate("document.querySelectorAll('img, script').length"), 0);
    let has_red = "[...document.querySelectorAll('svg')].map(svg => [...svg.querySelectorAll('.refused')].some(bar => bar.getBBox().height > 1))";
    assert_eq!(browser.evaluate(has_red), json!([true, true]));
    browser.await_texts(&[
        "Format: Combined",
        "12:16:47 to 12:17:29 UTC",
        "curl/8",
        "Time in UTC, Mar 05, 2026",
    ]);
    browser.fits_every_screen("replay");

    all_timelines_have_one_labelled_axis_and_a_table_for_the_keyboard(&browser);
    a_few_refusals_are_marked_and_a_shadow_rules_are_charted(&browser);
    a_bar_is_red_only_if_its_client_is_refused(&browser);
    a_long_report_is_folded_and_fits_a_phone_and_grey_paper(&browser);
}

/// Shows the report of `log` under `rules`, or of a replay without a limit.
fn show(browser: &Browser, rules: &str, log: &str, flags: &str) {
    let home = folder(&[("log", log.as_bytes()), ("rules.toml", rules.as_bytes())]);
    let config = if rules.is_empty() { "" } else { "--config rules.toml" };
    let mut replay = weirgate(&format!("replay {config} --html report.html {flags} log"));
    assert_eq!(finish(replay.current_dir(home.path())).code, 0);
    browser.visit(&format!("file://{}/report.html", home.path().display()));
}

fn all_timelines_have_one_labelled_axis_and_a_table_for_the_keyboard(browser: &Browser) {
    let request =
        |n| if (2000..2060).contains(&n) { "POST /login HTTP/1.1" } else { "GET / HTTP/1.1" };
    let log: String =
        (0..3600).map(|n| line(&format!("192.0.2.{}", n % 20), n, request(n), 200)).collect();
    let rules = "[[rule]]\nname='office'\nclients='192.0.2.0'\nexempt=true\n\
                 [[rule]]\nname='all'\nlimit='9/1m'\n[[rule]]\nname='login'\npath='/login'\nlimit='2/1m'";
    show(browser, rules, &log, "--top 1");
    browser.await_texts(&["By rule", "It exempted 180 requests", "refused by another rule"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('.client b').length"), 19);
    let axes = "[...document.querySelectorAll('.x')].map(x => [...x.children].map(tick => tick.innerText).join()).filter(ticks => ticks.includes(':'))";
    assert_eq!(browser.evaluate(axes), json!(vec!["12:00,12:30,13:00"; 3]));
    browser.press(&[TAB, ENTER]);
    browser.await_text("Mar 05, 12:34:00");
    browser.fits_every_screen("replay-rules");
}

fn a_few_refusals_are_marked_and_a_shadow_rules_are_charted(browser: &Browser) {
    let crowd =
        (0..15_000).map(|n| gets(&format!("10.0.{}.{}", n % 3000 / 250, n % 250), [n / 25]));
    let log = crowd.collect::<String>() + &gets("192.0.2.1", [599; 13]);
    show(browser, "[[rule]]\nname='trial'\nlimit='10/1m'\nshadow=true", &log, "");
    browser
        .await_texts(&["3 would be refused (<0.1%) without shadow mode", "a time with refusals"]);
    assert!(!browser.text().contains("0 refused"));
    let marks = "[...document.querySelectorAll('.mark')].map((it) => [getComputedStyle(it).strokeWidth, it.parentNode.querySelectorAll('.shadow_refused').length])";
    assert_eq!(browser.evaluate(marks), json!([["6px", 1]]));
}

fn a_bar_is_red_only_if_its_client_is_refused(browser: &Browser) {
    let rules = "[[rule]]\nname='api'\nlimit='10/1m burst 50'\ntiers.big={limit='1000/1h',clients='192.0.2.2'}";
    let log = gets("192.0.2.1", [0; 40])
        + &gets("192.0.2.2", [0; 500])
        + &gets("192.0.2.3", [0; 51])
        + &gets("192.0.2.4", [3600]);
    show(browser, rules, &log, "");
    let bars = "[...document.querySelector('.limit').parentNode.querySelectorAll('path')].map((it) => `${it.classList} ${it.parentNode.textContent.trim()}`)";
    assert_eq!(
        browser.evaluate(bars),
        json!([
            "refused client 1: 510% of its limit",
            "allowed client 2: 80% of its limit",
            "allowed client 3: 50% of its limit",
            "allowed client 4: 2% of its limit"
        ])
    );
}

fn a_long_report_is_folded_and_fits_a_phone_and_grey_paper(browser: &Browser) {
    show(browser, "", &(ordinary_day() + &gets("203.0.113.9", [7000; 400])), "");
    browser.await_texts(&["Proposed limit: 60/1m", "limit = \"60/1m\"", "340 would be refused"]);
    browser.fits_every_screen("replay-proposal");

    let rules = "[[rule]]\nname='api'\nlimit=['1/1m', '1000/month in America/New_York']";
    let log: String =
        (0..1000).map(|n| gets(&format!("10.0.{}.{}", n / 250, n % 250), [n; 2])).collect();
    show(browser, rules, &log, "--top 1000");
    browser.await_texts(&["990 more", "too short to judge 1000/month in America/New_York"]);
    browser.fits_every_screen("replay-long");
    assert!((1..=4).contains(&browser.print()));
    let shades = "['allowed', 'refused'].map((it) => getComputedStyle(document.querySelector(`.legend .${it}`), ':before')).map((it) => [it.backgroundColor, it.printColorAdjust])";
    assert_eq!(
        browser.evaluate(shades),
        json!([["rgb(200, 200, 200)", "exact"], ["rgb(0, 0, 0)", "exact"]])
    );
}
