use serde_json::json;
use testkit::{Cluster, Postgres, Redis, assert_contains, eventually};

use super::*;

fn filled() -> Server {
    let server = Server::with_rules(PLANS, "");
    call(
        &server,
        "/v1/accounts",
        json!({"name": "acme", "keys": ["sk-1"], "tier": "pro", "billing_day": 17}),
    );
    call(
        &server,
        "/v1/credits",
        json!({"rule": "api", "account": "acme", "amount": 50, "id": "inv_1"}),
    );
    call(
        &server,
        "/v1/overrides",
        json!({"rule": "api", "key": "special", "limit": "7 total", "ttl": "30d"}),
    );
    call(&server, "/v1/bans", json!({"rule": "api", "key": "mallory"}));
    assert_eq!([passes(&server, "sk-1", 12), passes(&server, "special", 9)], [12, 7]);
    server
}

fn at(server: &Server) -> String {
    format!("--admin 127.0.0.1:{}", server.admin)
}

#[track_caller]
fn run(server: &Server, words: &str) -> String {
    let run = beside(server, words);
    assert_eq!((run.code, run.err.as_str()), (0, ""));
    run.out
}

fn assert_has_all(server: &Server, used: u64) {
    eventually("the counters are filled", || {
        ["sk-1", "special"].map(|key| server.used("api", key)) == [used, 7]
    });
    assert_eq!(call(server, "/v1/peek", json!({"rule": "api", "key": "sk-1"}))["limit"], 1050);
    assert_eq!([passes(server, "special", 1), passes(server, "mallory", 1)], [0, 0]);
    assert_eq!(requests(server)[0], json!(["acme", used]));
}

#[test]
fn everything_moves_from_a_file_through_each_store_and_back_and_counts_once() {
    let (redis, cluster, first) = (Redis::start(), Cluster::start(), filled());
    let (postgres, mut from) = (Postgres::start(), at(&first));
    let file = first.folder.path().join("limits.db").display().to_string();
    for (round, url) in [(1, redis.url()), (2, postgres.url()), (3, file), (4, cluster.url())] {
        let running = Server::with_rules(PLANS, &store_flags(&url));
        run(&first, &format!("export backup {from}"));
        from = store_flags(&url);
        for _ in 0..2 {
            run(&first, &format!("import backup {from}"));
            assert_has_all(&running, 11 + round);
        }
        assert_eq!(passes(&running, "sk-1", 1), 1);
        requests(&running);
    }
    // The first store has gone on meanwhile, and both sides' usage adds up.
    assert_eq!(passes(&first, "sk-1", 100), 100);
    run(&first, &format!("export backup {from}"));
    run(&first, &format!("import backup {}", at(&first)));
    assert_has_all(&first, 116);

    assert_eq!(run(&first, "import backup --state-file new"), "imported 6 records\n");
    let restored =
        Server::with_rules(PLANS, &format!("--state-file {}/new", first.folder.path().display()));
    assert_has_all(&restored, 16);
}

#[test]
fn a_damaged_file_is_refused_with_its_line_before_anything_is_applied() {
    let (source, target) = (filled(), Server::with_rules(PLANS, ""));
    let (whole, empty) = (
        run(&source, &format!("export {}", at(&source))),
        run(&target, &format!("export {}", at(&target))),
    );
    let lines = Vec::from_iter(whole.lines());
    let import = |text: &str| {
        std::fs::write(target.folder.path().join("file"), text).unwrap();
        beside(&target, &format!("import file {}", at(&target)))
    };
    for (damaged, error) in [
        (whole.replace("\t12\t12\t", "\t13\t12\t"), "this line is damaged"),
        (lines[..5].join("\n"), "file, line 5: the file is cut off"),
        (
            [&lines[..2], &lines[3..]].concat().join("\n"),
            "line 7: 6 records were exported, and the file has 5",
        ),
        (whole.repeat(2), "line 9: this comes after the end"),
        (whole.replace("export 1", "export 2"), "line 1: this export is from a later release"),
        (format!("{}\n{}", lines[0], "x".repeat(300_000)), "line 2: this line is longer"),
        (String::new(), "line 1: this is not an export"),
    ] {
        let run = import(&damaged);
        assert_contains!(run.err, error);
        assert_eq!(run.code, 2);
    }
    assert_eq!(run(&target, &format!("export {}", at(&target))), empty);

    account(&target, "other", &["sk-1"]);
    assert_contains!(
        import(&whole).err,
        "nothing was imported: the account \"acme\": keys[0] is in the account \"other\""
    );
    assert_eq!(list(&target, "/v1/bans", "")["items"], json!([]));
    account(&target, "other", &[]);
    assert_eq!(import(&format!("\u{feff}{}", whole.replace('\n', " \r\n\r\n"))).code, 0);
    assert_has_all(&target, 12);
}

#[test]
fn an_export_of_version_1_is_imported_whole() {
    // Its days must not age out of the record.
    let server = Server::with_files(
        PLANS,
        "--usage-retention 36500d",
        &[("file", include_bytes!("export-version-1.txt"))],
    );
    run(&server, &format!("import file {}", at(&server)));
    assert_eq!(
        report(&server, "from=2027-01-01&by=day", &["client", "day", "requests"])[0],
        json!(["acme", "2027-01-01", 12])
    );
    assert_eq!(call(&server, "/v1/peek", json!({"rule": "api", "key": "sk-1"}))["tier"], "pro");
    assert_eq!(passes(&server, "mallory", 1), 0);
}

#[test]
fn an_import_removes_no_old_usage_and_says_what_it_leaves_out() {
    let (redis, server) = (Redis::start(), Server::with_rules(PLANS, ""));
    let today = jiff::Timestamp::now().as_second() / 86_400;
    let import = |age: i64, flags: &str| {
        let usage =
            format!("usage\t{:032x}:617069\t{}\t1\tacme\tabcdef01+\t1\t1\t0", 7, today - age);
        let checked = [&*usage, "end\t1"].map(|line| {
            let mut crc = flate2::Crc::new();
            crc.update(line.as_bytes());
            format!("{line}\t{:08x}\n", crc.sum())
        });
        std::fs::write(
            server.folder.path().join("file"),
            format!("weirgate export 1\n{}", checked.concat()),
        )
        .unwrap();
        run(&server, &format!("import file {flags}"))
    };
    assert_contains!(import(500, &at(&server)), "imported 0 records, and left out 1");
    for store in ["--state-file other".into(), store_flags(&redis.url())] {
        import(900, &format!("{store} --usage-retention 1000d"));
        assert_eq!(import(1, &store), "imported 1 record\n");
        assert_contains!(
            run(&server, &format!("usage --from 2000-01-01 --format csv {store}")),
            ",api,2,2,"
        );
    }
}

#[test]
fn an_export_replaces_no_other_file_and_no_backup_of_what_redis_has_lost() {
    let redis = Redis::start();
    let server = Server::with_rules(PLANS, &store_flags(&redis.url()));
    account(&server, "acme", &["a"]);
    run(&server, &format!("export backup {}", at(&server)));
    assert_contains!(
        beside(&server, &format!("export rules.toml {}", at(&server))).err,
        "is not an export"
    );

    redis.run("FLUSHALL");
    list(&server, "/v1/accounts", "");
    for source in [at(&server), store_flags(&redis.url())] {
        assert_contains!(
            beside(&server, &format!("export backup {source}")).err,
            "export to another file"
        );
        assert_contains!(beside(&server, &format!("usage {source}")).err, "Redis has lost data");
    }
}
