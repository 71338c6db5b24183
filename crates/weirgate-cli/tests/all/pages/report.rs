//! The replay report.

use super::*;
use crate::replay::line;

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
    browser.await_texts(&["refused 170 of 1,100 requests", MARKUP]);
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
}

#[test]
fn all_timelines_have_one_labelled_axis_and_a_table_for_the_keyboard() {
    let request =
        |n| if (2000..2060).contains(&n) { "POST /login HTTP/1.1" } else { "GET / HTTP/1.1" };
    let log: String =
        (0..3600).map(|n| line(&format!("192.0.2.{}", n % 20), n, request(n), 200)).collect();
    let rules = "[[rule]]\nname='office'\nclients='192.0.2.0'\nexempt=true\n\
                 [[rule]]\nname='all'\nlimit='9/1m'\n[[rule]]\nname='login'\npath='/login'\nlimit='2/1m'";
    let home = folder(&[("log", log.as_bytes()), ("rules.toml", rules.as_bytes())]);
    let mut replay = weirgate("replay --config rules.toml --html report.html --top 1 log");
    assert_eq!(finish(replay.current_dir(home.path())).code, 0);

    let browser = Browser::open(&format!("file://{}/report.html", home.path().display()));
    browser.await_texts(&["By rule", "It exempted 180 requests"]);
    assert_eq!(browser.evaluate("document.querySelectorAll('.client b').length"), 19);
    let axes = "[...document.querySelectorAll('.x')].map(x => [...x.children].map(tick => tick.innerText).join()).filter(ticks => ticks.includes(':'))";
    assert_eq!(browser.evaluate(axes), json!(vec!["12:00,12:30,13:00"; 3]));
    browser.press(&[TAB, ENTER]);
    browser.await_text("Mar 05, 12:34:00");
    browser.fits_every_screen("replay-rules");
}
