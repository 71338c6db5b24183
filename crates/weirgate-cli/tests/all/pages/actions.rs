//! The dialogs for a reset and an override.

use super::*;
use crate::admin::list;

const RULES: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = ['20/1m', '100/month']
tiers.pro.limit = ['200/1m', '9000/month']
[[rule]]
name = 'search'
key = 'header:X-Key'
limit = '50/1h'
tiers.pro = { limit = '500/1h', shared = true }
[[rule]]
name = 'full'
path = '/full'
key = 'global'
limit = '0/1h'
";

#[test]
fn a_reset_and_an_override_change_only_what_they_say() {
    let server = Server::with_rules(RULES, "");
    let browser = open(&server);
    let request = server.get("/").header("X-Key", MARKUP);
    assert_eq!(request.statuses::<21>()[19..], [200, 429]);
    browser.await_text("20/1m in api: 20 used");
    browser.click("#near-quota a");
    browser.await_texts(&["is refused by api", "Refused for another"]);

    a_double_click_resets_the_refusing_quota_once(&browser, &server);
    an_override_starts_from_the_clients_quotas(&browser, &server);
    a_tier_can_be_given_in_every_rule(&browser, &server);

    find(&browser, "nobody");
    browser.await_text("Nothing is recorded for it, and no account has that name.\nAll clients are refused by full, on /full.");
}

fn used(server: &Server) -> serde_json::Value {
    let quotas = call(server, "/v1/peek", json!({"rule": "api", "key": MARKUP}))["quotas"].take();
    quotas.as_array().unwrap().iter().map(|it| it["used"].clone()).collect()
}

fn a_double_click_resets_the_refusing_quota_once(browser: &Browser, server: &Server) {
    browser.double_click("[value=reset]");
    browser.await_text("This forgets the 20 used of 20/1m, and cannot be undone. It keeps the 20 used of 100/month.");
    assert_eq!(used(server), json!([20, 20]));
    browser.double_click("dialog .primary");
    browser.await_texts(&["Reset 20/1m for #", "is within its limits"]);
    assert_eq!(used(server), json!([0, 20]));
    assert_eq!(
        server.process.output().matches("INFO reset").count(),
        1,
        "{}",
        server.process.output()
    );

    browser.click("[value=reset]");
    browser.await_text("Choose a quota");
    browser.click("dialog .choice:nth-child(2) input");
    confirm(browser, "This forgets the 20 used of 100/month", "Reset 100/month for #");
    assert_eq!(used(server), json!([0, 0]));
}

fn an_override_starts_from_the_clients_quotas(browser: &Browser, server: &Server) {
    browser.set_screen("dark", 360);
    browser.click("[value=override]");
    browser.await_text("api: 20/1m and 100/month, as now.");
    assert_eq!(value_of(browser, "limit"), "20/1m, 100/month");
    browser.type_in("dialog [name=limit]", "30/1m");
    browser.await_text("That is fewer quotas than it has now");
    browser.type_in("dialog [name=limit]", &format!("soon{ENTER}"));
    browser.await_text("That failed");
    browser.type_in("dialog [name=limit]", "10/1s burst 50, 5000/day");
    browser.type_in("dialog [name=ttl]", "7d");
    confirm(
        browser,
        "api: from 20/1m and 100/month to 10/1s burst 50 and 5000/day.",
        "5000/day under api, for 7d, until",
    );
    let stored = list(server, "/v1/overrides", "")["items"][0].take();
    assert_eq!(stored["limit"], json!(["10/1s token-bucket burst 50", "5000/1d"]));

    browser.click("#client a");
    browser.await_text("Overrides (1)");
    browser.await_true("document.querySelector('#overrides .detail').offsetWidth > 200");
    browser.fits_every_screen("overrides");
    browser.click("#overrides a");
    browser.await_texts(&["An override gives it 10/1s", "10/1s burst 50\n0%"]);
}

fn a_tier_can_be_given_in_every_rule(browser: &Browser, server: &Server) {
    browser.click("[value=override]");
    assert_eq!(
        [value_of(browser, "limit"), value_of(browser, "ttl")],
        ["10/1s token-bucket burst 50, 5000/1d", "7d"]
    );
    browser.click("dialog [value=pro]");
    browser.click("dialog [value=all]");
    confirm(
        browser,
        "search: from 50/1h to 500/1h. It then shares one count with all in the tier pro",
        "the tier pro under api and search, for 7d",
    );
    assert_contains!(
        server.get("/").header("X-Key", MARKUP).send().field("ratelimit-policy"),
        "q=200;",
        "q=500;"
    );

    browser.await_text("the tier pro in every rule that has it");
    browser.click("[value=override]");
    assert_eq!([value_of(browser, "tier"), value_of(browser, "where")], ["pro", "all"]);
    browser.press(&[ESCAPE]);
    browser.click("[value=end]");
    confirm(browser, "This takes away the tier pro", "under every rule.");
    assert_eq!(server.metric("overrides"), 0.0);
}
