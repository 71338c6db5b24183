use testkit::{Logs, PgBouncer, Postgres, assert_contains, eventually};
use weirgate::Day;

use super::*;

#[test]
fn urls_work_as_providers_print_them() {
    let postgres = Postgres::start();
    let (port, folder, password) =
        (postgres.port, postgres.folder().display(), Postgres::PASSWORD[1]);
    let (login, encoded_folder) =
        (format!("app:{password}"), folder.to_string().replace('/', "%2F"));
    let closed = testkit::free_port();
    let urls = [
        format!(
            "postgresql://{login}@localhost:{port}/shop?sslmode=disable&channel_binding=prefer"
        ),
        format!(
            " POSTGRESQL+psycopg://{login}@127.0.0.1:{port}/shop?schema=public&pgbouncer=true&supa=base-pooler.x\n"
        ),
        format!("postgres://app:hunter2%20@%2F:%23%3F%25é@127.0.0.1:{port}/shop?"),
        format!("postgres://127.0.0.1:{port}/shop?user=app&password={password}&connect_timeout=10"),
        format!(
            "postgres://{login}@127.0.0.1:{port}/shop?options=-c%20default_transaction_isolation%3Dserializable"
        ),
        format!("postgres://{login}@127.0.0.1:{closed},127.0.0.1:{port}/shop"),
        format!("postgres://{login}@/shop?host={folder}&port={port}&sslmode=require"),
        format!(
            "jdbc:postgresql://127.0.0.1:{port}/shop?user=app&password={password}&currentSchema=x"
        ),
        format!("postgres://{login}@{encoded_folder}:{port}/shop"),
        format!("postgres://{login}@/shop?hostaddr=127.0.0.1&port={port}"),
        format!("postgres://{login}@localhost:{port}/shop?host={folder}"),
    ];
    for (url, count) in urls.iter().zip(1..) {
        let store = patient().open(url).unwrap();
        assert!(!format!("{store} {store:?}").contains("hunter2"));
        let decision = limiter_in(&store, "100/1h").check("a").wait();
        assert_eq!((decision.is_degraded(), decision.remaining()), (false, 100 - count), "{url}");
    }
}

#[test]
fn a_malformed_url_gets_an_error_that_names_the_cause_and_no_password() {
    for (url, cause) in [
        ("mysql://app:hunter2@db/shop", "must start with postgres://"),
        ("postgres://app:hun/hunter2@db/shop", "write / as %2F"),
        ("postgres://app:hun?hunter2@db/shop", "? as %3F"),
        ("postgres://app:12?hunter2=1@db/shop", "? as %3F"),
        ("postgres://app:hunter2/shop", "invalid value for option `port`"),
        ("postgres://app:hunter2@db:99999/shop", "`port`"),
        ("postgres://app:hunter2@d b/shop", "a host must be"),
        ("postgres://app:hunter2@db/shop?sslmode=verify", "sslmode must be"),
        ("postgres://app:hunter2@db/shop?ssl_mode=verify-full", "unknown option \"ssl_mode\""),
        ("postgres://db/shop?password=a&hunter2=b", "unknown option"),
        ("postgres://app:12?hunter2=1&b@db/shop", "? as %3F"),
        ("postgres://app@db/shop&password=hunter2", "must follow a ?"),
        ("postgres://app:hunter2@db/shop?channel_binding=yes", "channel_binding"),
        (
            "postgres://app:hunter2@db/shop?sslmode=disable&sslrootcert=ca.pem",
            "verifies no certificate",
        ),
        ("postgres://app:hunter2@db/shop?sslrootcert=missing.pem", "missing.pem"),
        ("postgres://app:hunter2@db/shop?sslkey=key.pem", "without sslcert"),
    ] {
        let error = patient().validate(url).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{url}: {error}");
    }
    for schema in ["", "pg_limits", &"x".repeat(64)] {
        assert_contains!(
            patient().schema(schema).validate("postgres://db").unwrap_err().to_string(),
            "schema's name"
        );
    }
}

#[test]
fn no_password_shows_however_it_is_left_unencoded() {
    let pieces = [
        "@", "/", "?", "&", "=", ":", "#", "%", ",", "[", "]", " ", "1", "é", "hunter2", "hunter2",
    ];
    let port = testkit::free_port();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let password =
            String::from_iter((0..random.usize(1..7)).flat_map(|_| random.choice(pieces)));
        let url = format!("postgres://app:{password}@127.0.0.1:{port}/shop");
        let shown =
            patient().open(&url).map_or_else(|error| error.to_string(), |store| store.to_string());
        assert!(!shown.contains("hunter2"), "{url}: {shown}");
    }
}

#[test]
fn a_diagnosis_names_each_cause() {
    let postgres = Postgres::start();
    let (url, pooler) = (postgres.url(), PgBouncer::start(&postgres));
    assert_contains!(
        passes(&url),
        "weirgate, version 1, created now",
        "at most 3 for each instance"
    );
    passes(&pooler.url());
    for url in [&url, &pooler.url()] {
        assert_contains!(
            fails(&url.replace("%20", "")),
            "authentication failed",
            "check the URL's user and password"
        );
    }
    assert_contains!(
        fails(&url.replace(&format!(":{}", Postgres::PASSWORD[1]), "")),
        "put the password in the URL"
    );
    assert_contains!(fails(&pooler.url().replace("/shop", "/shoe")), "create the database");
    assert_contains!(
        fails(&url.replace("/shop", "/shoe")),
        "\"shoe\" does not exist",
        "create the database"
    );
    assert_contains!(
        fails(&Postgres::url_at(testkit::free_port())),
        "refused",
        "that the server runs"
    );
    assert_contains!(fails(&format!("{url}?sslmode=require")), "does not support TLS");
    assert_contains!(fails(&Postgres::replica().url()), "read-only replica", "the primary");
    drop(pooler);

    for (change, undo, causes) in [
        (
            "ALTER ROLE app CONNECTION LIMIT 2",
            "ALTER ROLE app CONNECTION LIMIT -1",
            ["too many connections", "needs 3"],
        ),
        (
            "ALTER ROLE app SET default_transaction_read_only = on",
            "ALTER ROLE app RESET ALL",
            ["is read-only", "primary"],
        ),
        (
            "REVOKE DELETE ON weirgate.usage FROM app",
            "GRANT ALL ON weirgate.usage TO app",
            ["DELETE on usage", "GRANT"],
        ),
        (
            "REVOKE CONNECT ON DATABASE shop FROM app, PUBLIC",
            "GRANT ALL ON DATABASE shop TO app",
            ["denied", "CONNECT"],
        ),
        (
            "ALTER TABLE weirgate.usage ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            "ALTER TABLE weirgate.usage DISABLE ROW LEVEL SECURITY",
            ["hides the rows of usage", "DISABLE ROW LEVEL SECURITY"],
        ),
        (
            "ALTER TABLE weirgate.usage RENAME TO x",
            "ALTER TABLE weirgate.x RENAME TO usage",
            ["usage\" does not exist", "--store-prefix"],
        ),
        (
            "UPDATE weirgate.schema_version SET version = 2",
            "UPDATE weirgate.schema_version SET version = 1",
            ["newer release", "upgrade"],
        ),
        (
            "ALTER TABLE weirgate.schema_version RENAME TO x",
            "ALTER TABLE weirgate.x RENAME TO schema_version",
            ["already exists", "--store-prefix"],
        ),
    ] {
        postgres.query(change);
        assert_contains!(fails(&url), causes[0], causes[1]);
        postgres.query(undo);
    }
    postgres.query("CREATE DATABASE latin OWNER app ENCODING 'LATIN1' TEMPLATE template0");
    assert_contains!(fails(&url.replace("/shop", "/latin")), "encoding is LATIN1");

    postgres.query("ALTER ROLE app SET synchronous_commit = off");
    assert_contains!(passes(&url), "warning     synchronous_commit is off");
    assert!(!patient().diagnose(&url).unwrap().wait().require_durability().limits_hold());
}

#[test]
fn a_role_that_may_not_create_tables_gets_the_sql_for_its_administrator() {
    let (postgres, logs) = (Postgres::start(), Logs::capture());
    postgres.query("CREATE ROLE \"Plain role\" LOGIN PASSWORD 'hunter2'");
    let url = format!("postgres://Plain%20role:hunter2@127.0.0.1:{}/shop", postgres.port);
    let store = patient().open(&url).unwrap();
    let limiter = limiter_in(&store, "5/day").with_usage_record();
    assert!(limiter.check("a").wait().is_degraded());
    let logged = logs.with(&format!("127.0.0.1:{}", postgres.port)).concat();
    assert_contains!(logged, "ERROR", "may not create the tables", "weirgate check --connect");

    let report = fails(&url);
    assert_contains!(report, "Plain role may not create the tables", "run the SQL below");
    postgres.query(&report[report.find("BEGIN;").unwrap()..]);
    passes(&url);
    eventually("the store has caught up", || used(&limiter, "a") == 1);
    limiter.ban("b", None).wait().unwrap();
    assert_eq!(
        limiter.registry().usage().read("api", Day::MIN..=Day::MAX).wait().unwrap().len(),
        1
    );

    // A schema of its own is enough too.
    postgres
        .query("DROP SCHEMA weirgate CASCADE; CREATE SCHEMA weirgate AUTHORIZATION \"Plain role\"");
    passes(&url);
}

#[test]
fn a_newer_schema_is_left_alone() {
    let postgres = Postgres::start();
    passes(&postgres.url());
    postgres.query("UPDATE weirgate.schema_version SET version = 2");
    let store = patient().open(postgres.url()).unwrap();
    assert!(limiter_in(&store, "5/1h").check("a").wait().is_degraded());
    assert_contains!(store.health().unwrap_err().to_string(), "version 2, from a newer release");
    assert_eq!(postgres.number("SELECT count(*) FROM weirgate.counters"), 0);
}

#[test]
fn a_dropped_store_closes_its_connections() {
    let postgres = Postgres::start();
    let limiter = limiter(&postgres.url(), "5/1h");
    assert!(is_admitted(limiter.check("a").wait()));
    limiter.registry().usage().limiters().wait().unwrap();
    assert_eq!(connections(&postgres), 3);
    drop(limiter);
    eventually("they are closed", || connections(&postgres) == 0);
}
