//! What the status page says about a capacity.

use super::*;
use crate::application::Application;
use crate::capacity::{occupy, rule};

#[test]
fn it_shows_the_capacity_who_uses_it_and_who_is_shed() {
    let rules = rule("capacity = '1 at once'\nmax_delay = '0s'")
        + "[[rule]]\nname = 'all'\ncapacity = 'auto'";
    let server = Server::with_rules(&rules, &Application::start().flag());
    let browser = open(&server);
    let _held = occupy(&server, "127.0.0.2");
    assert_eq!(server.get("/").from("127.0.0.3").statuses(), [503; 7]);

    browser.await_texts(&[
        "Capacity of site",
        "1 at once",
        "0 delayed and 7 shed",
        "Not reached yet",
    ]);
    let rows = "[...document.querySelectorAll('#capacities section:first-child tbody tr')].map((row) => row.innerText.match(/\\S+/g))";
    assert_eq!(
        browser.evaluate(rows),
        json!([["127.0.0.2", "100%", "0", "0"], ["127.0.0.3", "0%", "0", "7"]])
    );
    browser.fits_every_screen("capacity");

    browser.click("#capacities .client");
    browser.await_text("Counted by ip, as 127.0.0.2");
}
