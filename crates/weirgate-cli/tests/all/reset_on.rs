//! `reset_on`: a login that succeeds clears the failures before it.

use testkit::{Redis, assert_contains};

use crate::application::Application;
use crate::command::*;

const RULE: &str = "[[rule]]\nname = 'login'\npath = '/login'\nlimit = '3/1h'\n";
const LOGIN: &str = "key = 'query:user'\ncount_on = '401'\nreset_on = '302'\nban = '1h'";

#[test]
fn only_a_sure_success_of_that_account_clears_its_failures() {
    let redis = Redis::start();
    for store in [String::new(), store_flags(&redis.url())] {
        let server = Server::with_rules(
            &format!("{RULE}{LOGIN}"),
            &format!("{} {store}", Application::start().flag()),
        );
        let respond = |target: &str, status| server.get(target).header("X-Status", status).status();
        let after = |target: &str, between: &str, status| {
            assert_eq!([respond(target, "401"), respond(target, "401")], [401; 2]);
            respond(between, status);
            [(); 3].map(|()| respond(target, "401"))
        };
        assert_eq!(after("/login?user=a", "/login?user=a", "302"), [401; 3]);
        assert_eq!(respond("/login?user=a", "302"), 429);

        assert_eq!(after("/login?user=b", "/login?user=b", "200"), [401, 429, 429]);
        assert_eq!(after("/login?user=c", "/login?user=other", "302"), [401, 429, 429]);
        // An application may redirect every path that it does not know.
        assert_eq!(after("/login?user=d", "/LOGIN?user=d", "302"), [401, 429, 429]);
        // These are counted by address.
        assert_eq!(after("/login", "/login", "302"), [401, 429, 429]);
    }
}

#[test]
fn a_rule_that_it_would_weaken_fails_to_load() {
    for (lines, error) in [
        ("count_on = '401'\nreset_on = '302'", "by the key ip, an attacker could clear"),
        ("key = ['ip/24', 'path']\ncount_on = '401'\nreset_on = '302'", "an attacker could clear"),
        ("key = 'header:X-Real-IP'\ncount_on = '401'\nreset_on = '302'", "an attacker could clear"),
        ("key = 'body:user'\nreset_on = '302'", "without count_on"),
        ("key = 'body:user'\ncount_on = '302'\nreset_on = '3xx'", "302 is in count_on too"),
    ] {
        assert_contains!(
            check(&format!("upstream = 'http://127.0.0.1:1'\n{RULE}{lines}"), &[], &[]).err,
            error
        );
    }
    assert_contains!(
        check(&format!("upstream = 'http://127.0.0.1:1'\n{RULE}{LOGIN}"), &[], &[]).out,
        "counting 401, reset by 302"
    );
}
