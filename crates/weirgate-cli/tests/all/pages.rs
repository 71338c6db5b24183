//! The status page and the replay report, in a browser.

use testkit::eventually;

use crate::browser::Browser;
use crate::command::*;
use crate::replay::line;

const MARKUP: &str = "<img/src=x/onerror=alert><script>alert</script>";

#[test]
fn the_status_page_shows_refusals_and_resets_a_client() {
    let rules = format!(
        "[[rule]]\nname='login'\nlimit='2/1h'\nexcept='/{MARKUP}'\n[[rule]]\nname='trial'\nkey='header:X-Key'\nlimit='1/1h'\nshadow=true"
    );
    let mut command = weirgate("serve --config rules.toml");
    command.env("WEIRGATE_ADMIN_TOKEN", "hunter2");
    let server = Server::run(command, folder(&[("rules.toml", rules.as_bytes())]));
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", server.admin));
    browser.await_text("Admin token");
    for (token, shown) in [("wrong", "not the admin token"), ("hunter2", "Nobody has been refused")]
    {
        browser.type_in("#unlock input", token);
        browser.click("#unlock button");
        browser.await_text(shown);
    }

    let request = server.get("/").header("X-Key", MARKUP);
    assert_eq!(request.statuses(), [200, 200, 429, 429, 429]);
    ["this instance's", "Healthy", "3 refused", "1 shadow-refused", MARKUP]
        .iter()
        .for_each(|text| browser.await_text(text));
    eventually("the chart has bars", || {
        browser.evaluate("document.querySelector('path.refused').getAttribute('d').includes('v-')")
            == true
    });
    assert_eq!(browser.evaluate("document.querySelectorAll('img, body script').length"), 0);

    browser.click("#clients button");
    browser.await_text("Refused for another");
    browser.fits_every_screen("status");
    browser.click("button[value=reset]");
    browser.await_text("2 left of 2/1h");
    assert_eq!(request.status(), 200);
}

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
    ["refused 170 of 1,100 requests", MARKUP].iter().for_each(|text| browser.await_text(text));
    assert_eq!(browser.evaluate("document.querySelectorAll('img, script').length"), 0);
    let has_red = "[...document.querySelectorAll('svg')].map(svg => [...svg.querySelectorAll('.refused')].some(bar => bar.getBBox().height > 1))";
    assert_eq!(browser.evaluate(has_red), serde_json::json!([true, true]));
    browser.fits_every_screen("replay");
}

#[test]
fn the_status_page_tells_a_ban_and_a_store_that_keeps_none() {
    let redis = testkit::Redis::start();
    redis.run("ACL SETUSER default -subscribe");
    let server = Server::start(&format!("--limit 1/1m --ban 1h {}", in_store(&redis.url())));
    assert_eq!(server.get("/").statuses(), [200, 429]);
    let browser = Browser::open(&format!("http://127.0.0.1:{}/", server.admin));
    browser.await_text("Changes of bans and overrides do not reach this instance");
    browser.click("#clients button");
    browser.await_text("Banned for another");
    browser.click("button[value=reset]");
    browser.await_text("/v1/bans/remove lifts a ban");
}
