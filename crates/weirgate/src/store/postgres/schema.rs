//! Making the tables, and testing that a new connection can use them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_postgres::types::Type;

use super::config::{Config, quote};
use super::error::{DbError, ErrorKind, GRANT_FIX, PRIMARY_FIX};
use super::session::Session;
use crate::store::remote::Progress;

/// The version that `schema.sql` stores. A later release that changes the tables migrates them here.
pub(super) const VERSION: i32 = 1;
const TABLES: &str = include_str!("schema.sql");
pub(super) const NAMES: [&str; 6] =
    ["schema_version", "counters", "records", "usage", "usage_days", "usage_writers"];
const MIN_SERVER: i32 = 13;
/// After a refusal that only the operator can mend, no login is tried for this long. Some providers ban an
/// address for a stream of failed logins.
const REFUSAL_PAUSE: Duration = Duration::from_secs(2);

const INSPECT: &str = "
    SELECT current_setting('server_version_num')::int / 10000, current_setting('server_encoding'),
        pg_is_in_recovery(), current_setting('transaction_read_only') = 'on', current_user::text,
        space.oid IS NOT NULL,
        EXISTS (SELECT FROM pg_class WHERE relnamespace = space.oid AND relname = 'schema_version'),
        (SELECT min(needed || ' on ' || relname)
            FROM pg_class, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) needed
            WHERE relnamespace = space.oid AND relname = ANY ($2) AND relname <> 'schema_version'
                AND NOT has_table_privilege(pg_class.oid, needed)),
        (SELECT min(relname::text) FROM pg_class
            WHERE relnamespace = space.oid AND relname = ANY ($2) AND row_security_active(oid))
    FROM (SELECT) one LEFT JOIN pg_namespace space ON nspname = $1::name";

/// What the database has for this store.
pub(super) struct Inspection {
    pub role: String,
    has_schema: bool,
    pub has_tables: bool,
    missing_right: Option<String>,
}

/// Connects, and makes the tables if there are none. It fails while `table` cannot be written, so that a
/// store does not count as up before it is.
pub(super) async fn connect(
    config: &Arc<Config>,
    table: &str,
    log_in: impl Future<Output = Result<Session, DbError>>,
    progress: Progress<'_>,
) -> Result<Session, DbError> {
    let refusal = config.refusal.lock().clone();
    if let Some((_, error)) = refusal.filter(|(time, _)| time.elapsed() < REFUSAL_PAUSE) {
        return Err(error);
    }
    let steps = async {
        let session = log_in.await?;
        progress();
        let inspection = inspect(&session).await?;
        progress();
        prepare(&session, &inspection, &[table], progress).await?;
        Ok(session)
    };
    steps.await.inspect_err(|error: &DbError| {
        *config.refusal.lock() = error.needs_operator().then(|| (Instant::now(), error.clone()));
    })
}

/// Like [`connect`], for work that no check waits for.
pub(super) async fn reuse_or_connect(
    config: &Arc<Config>,
    open: Option<Session>,
    table: &str,
) -> Result<Session, DbError> {
    match open.filter(|session| !session.is_closed()) {
        Some(session) => Ok(session),
        None => connect(config, table, Session::log_in(config), &|| ()).await,
    }
}

/// This is one statement, so it works in a transaction and outside one.
pub(super) async fn inspect(session: &Session) -> Result<Inspection, DbError> {
    let parameters =
        [(&session.config.schema as _, Type::TEXT), (&&NAMES[..] as _, Type::NAME_ARRAY)];
    let rows = session.query(INSPECT, &parameters).await?;
    let row = rows.first().ok_or_else(DbError::unreadable)?;
    let (server, encoding): (i32, &str) = (row.try_get(0)?, row.try_get(1)?);
    if server < MIN_SERVER {
        return Err(DbError::setup(
            format!("PostgreSQL {server} is too old"),
            "use version 13 or later",
        ));
    }
    // Any other encoding would reject some clients' names, and with them the whole batch.
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        let cause = format!("the database's encoding is {encoding}");
        return Err(DbError::setup(cause, "use a database that was created with ENCODING 'UTF8'"));
    }
    if row.try_get(2)? {
        return Err(DbError::setup("the server is a read-only replica", PRIMARY_FIX));
    }
    if row.try_get(3)? {
        let fix = "use the primary, with a role for which default_transaction_read_only is off";
        return Err(DbError::setup("the database is read-only", fix));
    }
    if let Some(table) = row.try_get::<_, Option<&str>>(8)? {
        let fix = "run ALTER TABLE … DISABLE ROW LEVEL SECURITY; no other role can reach the schema without a grant";
        return Err(DbError::setup(format!("row-level security hides the rows of {table}"), fix));
    }
    Ok(Inspection {
        role: row.try_get(4)?,
        has_schema: row.try_get(5)?,
        has_tables: row.try_get(6)?,
        missing_right: row.try_get(7)?,
    })
}

pub(super) async fn prepare(
    session: &Session,
    inspection: &Inspection,
    tables: &[&str],
    progress: Progress<'_>,
) -> Result<(), DbError> {
    let config = &session.config;
    if !inspection.has_tables && !config.creates_tables {
        let cause =
            format!("the database has no tables of Weirgate in the schema {}", config.schema);
        return Err(DbError::setup(cause, "check --store and --store-prefix"));
    }
    if !inspection.has_tables {
        create(session, progress).await?;
    }
    let version = session.query_alone("SELECT version FROM weirgate.schema_version", &[]).await?;
    check_version(version.first().ok_or_else(DbError::unreadable)?.try_get(0)?)?;
    if let Some(right) = &inspection.missing_right {
        let cause = format!("the role {} lacks the right {right}", inspection.role);
        return Err(DbError::new(ErrorKind::Denied, cause, Some(GRANT_FIX)));
    }
    progress();
    let (begin, own) = (session.begin_sql(config.timeout), config.own_lock);
    let tables = config.in_schema(&format!("weirgate.{}", tables.join(", weirgate.")));
    let probe = format!(
        "{begin} SELECT pg_advisory_xact_lock('{own}'); LOCK {tables} IN ROW EXCLUSIVE MODE; COMMIT"
    );
    session.run(&probe).await.map(drop)
}

pub(super) fn check_version(version: i32) -> Result<(), DbError> {
    if version == VERSION {
        return Ok(());
    }
    let cause =
        format!("the schema has version {version}, from a newer release; this one knows {VERSION}");
    Err(DbError::setup(cause, "upgrade this instance"))
}

/// Instances that start together take turns, and the later ones find the tables made.
async fn create(session: &Session, progress: Progress<'_>) -> Result<(), DbError> {
    let config = &session.config;
    session.begin("schema").await?;
    progress();
    let inspection = inspect(session).await?;
    if !inspection.has_tables {
        session.run(&inspection.creation_sql(config)).await.map_err(|error| match error.kind {
            ErrorKind::Denied => {
                let cause = format!(
                    "the role {} may not create the tables: {}",
                    inspection.role, error.cause
                );
                DbError { cause, ..error }
            }
            _ => error,
        })?;
        progress();
    }
    session.commit().await?;
    progress();
    Ok(())
}

impl Inspection {
    fn creation_sql(&self, config: &Config) -> String {
        // Even `IF NOT EXISTS` would need the right to create schemas.
        let schema =
            (!self.has_schema).then(|| format!("CREATE SCHEMA {};\n\n", quote(&config.schema)));
        schema.unwrap_or_default() + &config.in_schema(TABLES)
    }

    /// What an administrator must run in this database, so that the role can use the store.
    pub fn sql_for_administrator(&self, config: &Config) -> String {
        let tables = if self.has_tables { String::new() } else { self.creation_sql(config) + "\n" };
        let (schema, role) = (quote(&config.schema), quote(&self.role));
        let names = Vec::from_iter(NAMES[1..].iter().map(|name| format!("{schema}.{name}")));
        format!(
            "BEGIN;\n{tables}GRANT USAGE ON SCHEMA {schema} TO {role};\n\
             GRANT SELECT ON {schema}.schema_version TO {role};\n\
             GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {role};\nCOMMIT;",
            names.join(", ")
        )
    }
}
