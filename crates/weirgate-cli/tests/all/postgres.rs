//! Several instances on one PostgreSQL.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use serde_json::json;
use testkit::{PgBouncer, Postgres, assert_contains, eventually};

use crate::admin::{call, list};
use crate::command::*;
use crate::docs::{block, document};
use crate::multi_instance::admitted_of_600;

const RULES: &str = "
[[rule]]
name = 'api'
key = 'header:X-Key'
limit = '200/month'
tiers.pro.limit = '1000000/month'
";

fn start_together(urls: [String; 3], flags: &str) -> [Server; 3] {
    std::thread::scope(|scope| {
        let start =
            |url| scope.spawn(move || Server::with_rules(RULES, &format!("--store {url} {flags}")));
        urls.map(start).map(|starting| starting.join().unwrap())
    })
}

#[test]
fn three_instances_start_together_on_an_empty_database_and_admit_exactly_the_limit() {
    let postgres = Postgres::start();
    let servers = start_together([(); 3].map(|()| postgres.url()), "--store-timeout 30s");
    assert_eq!(admitted_of_600(&servers), 200);
    for output in servers.iter().map(|server| server.process.output()) {
        assert_contains!(output, &format!("postgres://127.0.0.1:{}/shop", postgres.port));
        assert!(!["hunter2", "WARN", "ERROR"].iter().any(|word| output.contains(word)), "{output}");
    }
}

#[test]
fn a_crash_under_load_hangs_no_request_and_the_invoice_has_every_one() {
    let mut postgres = Postgres::start();
    let pooler = PgBouncer::start(&postgres);
    let servers = start_together([postgres.url(), postgres.url(), pooler.url()], "");
    call(&servers[0], "/v1/accounts", json!({"name": "acme", "keys": ["sk-1"]}));
    call(&servers[1], "/v1/overrides", json!({"account": "acme", "tier": "pro"}));
    servers.iter().for_each(|server| _ = list(server, "/v1/accounts", ""));

    let (served, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let are_all = |up: f64| servers.iter().all(|server| server.metric("store_up") == up);
    std::thread::scope(|scope| {
        for server in servers.iter().cycle().take(6) {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    served.fetch_add(
                        (server.get("/").header("X-Key", "sk-1").status() == 200).into(),
                        SeqCst,
                    );
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
            });
        }
        let await_requests = || {
            let before = served.load(SeqCst);
            eventually("requests are served", || served.load(SeqCst) > before + 300);
        };
        await_requests();
        postgres.kill();
        eventually("the outage is known", || are_all(0.0));
        await_requests();
        postgres.restart();
        eventually("the outage is over", || are_all(1.0));
        await_requests();
        is_done.store(true, SeqCst);
    });

    let (served, fresh) =
        (served.into_inner(), Server::with_rules(RULES, &store_flags(&postgres.url())));
    assert_eq!(call(&fresh, "/v1/peek", json!({"rule": "api", "key": "sk-1"}))["tier"], "pro");
    // Each of the 6 clients may have had a commit under way, which is not sent again.
    eventually("the counter has caught up", || {
        (served - 6..=served).contains(&fresh.used("api", "sk-1"))
    });
    let month = jiff::Timestamp::now().strftime("%Y-%m-01").to_string();
    let invoice = block(&document("stores.md"), "sql").replace("2026-11-01", &month);
    eventually("the invoice is whole", || {
        postgres.query(&invoice) == format!("acme|{served}|{served}|0.00")
    });
}

#[test]
fn check_prints_the_sql_that_the_docs_show() {
    let postgres = Postgres::start();
    postgres.query("REVOKE CREATE ON DATABASE shop FROM app");
    let connect =
        || check(RULES, &[], &["--connect", "--store", &postgres.url(), "--store-timeout", "30s"]);
    let run = connect();
    assert_eq!(run.code, 1, "{}", run.err);
    let sql = &run.out[run.out.find("BEGIN;").unwrap()..];
    postgres.query(sql);
    assert_contains!(connect().out, "Limits will hold.");

    let columns = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'weirgate'";
    let page = document("stores.md") + include_str!("../../../weirgate/src/store/postgres/mod.rs");
    for name in postgres.query(columns).split(['|', '\n']) {
        assert_contains!(page, &format!("`{name}`"));
    }
}

#[test]
fn a_mistyped_store_makes_no_tables_replaces_no_backup_and_shows_no_password() {
    let (postgres, redis) = (Postgres::start(), testkit::Redis::start());
    let backup = include_bytes!("billing/export-version-1.txt");
    let (folder, url) = (folder(&[("backup", backup)]), postgres.url());
    for (words, cause) in [
        (format!("usage {}", store_flags(&url)), "no tables of Weirgate in the schema weirgate"),
        (format!("export backup {}", store_flags(&url)), "check --store and --store-prefix"),
        (format!("export backup {}", store_flags(&redis.url())), "the store is empty"),
        (format!("check {url}"), "cannot read postgres://…"),
        (format!("check rules.toml {url}"), "unexpected argument 'postgres://…'"),
    ] {
        let run = finish(weirgate(&words).current_dir(folder.path()));
        assert_contains!(run.err, cause);
        assert!(run.code > 0 && !run.err.contains("hunter2"));
    }
    assert_eq!(std::fs::read(folder.path().join("backup")).unwrap(), backup);
    assert_eq!(postgres.number("SELECT count(*) FROM pg_namespace WHERE nspname = 'weirgate'"), 0);
}

#[test]
#[cfg(feature = "test-sdks")]
fn time_comes_from_the_database() {
    let postgres = Postgres::start();
    let flags = format!("serve --limit 3/1h {}", store_flags(&postgres.url()));
    // `faketime` itself would leave the server running when it is killed.
    let library = finish(&mut command_of("faketime", "-m -f +2h printenv LD_PRELOAD")).out;
    let mut ahead = weirgate(&flags);
    ahead.env("LD_PRELOAD", library.trim()).env("FAKETIME", "+2h").env("DONT_FAKE_MONOTONIC", "1");
    let (one, other) =
        (Server::run(weirgate(&flags), folder(&[])), Server::run(ahead, folder(&[])));
    assert_eq!([one.get("/").statuses(), other.get("/").statuses()], [[200, 200], [200, 429]]);
    let hour = |server: &Server| server.get("/").send().field("date")[17..19].to_owned();
    assert_ne!(hour(&one), hour(&other));
}
