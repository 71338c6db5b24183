//! Testing a database, to report what must change before limits hold.

use std::sync::Arc;

use tokio_postgres::config::SslMode;

use super::config::Config;
use super::error::{DbError, ErrorKind};
use super::schema::{self, VERSION};
use super::session::Session;
use crate::store::remote::{Diagnosis, Section, Severity, Verification};

/// One each for checks, for the registry, and for the usage record.
const CONNECTIONS: usize = 3;

pub(super) async fn diagnose(config: Arc<Config>) -> Diagnosis {
    let mut section = Section::new(format_args!("store {}", config.url));
    if let Err(error) = examine(&config, &mut section).await {
        let fix = match (&section.script, error.kind) {
            (Some(_), _) => Some("have an administrator run the SQL below in this database"),
            (None, ErrorKind::Denied) => {
                Some("have an administrator grant CONNECT on the database to this role")
            }
            (None, _) => error
                .fix
                .or(Some("check the URL's host, port and options, and that the server runs")),
        };
        section.add(Severity::Problem, error.cause, fix);
    }
    Diagnosis(vec![section])
}

async fn examine(config: &Arc<Config>, section: &mut Section) -> Result<(), DbError> {
    let session = Session::log_in(config).await?;
    let inspection = schema::inspect(&session).await?;
    session.run("SELECT").await?;
    section.round_trip(session.round_trip(), config.timeout);
    report_settings(&session, section).await?;
    if let Err(error) = schema::prepare(&session, &inspection, &schema::NAMES[1..], &|| ()).await {
        section.script =
            (error.kind == ErrorKind::Denied).then(|| inspection.sql_for_administrator(config));
        return Err(error);
    }
    let made = if inspection.has_tables { "" } else { ", created now" };
    section.note("schema", format_args!("{}, version {VERSION}{made}", config.schema));

    let mut others = Vec::new();
    for _ in 1..CONNECTIONS {
        others.push(Session::log_in(config).await?);
    }
    section.note("connections", format_args!("at most {CONNECTIONS} for each instance"));
    // The server must have let go of them before the caller opens a store.
    for session in others.into_iter().chain([session]) {
        session.close().await;
    }
    Ok(())
}

async fn report_settings(session: &Session, section: &mut Section) -> Result<(), DbError> {
    let sql = "SELECT current_setting('server_version'), current_setting('fsync') = 'on',
        current_setting('synchronous_commit') <> 'off', current_setting('autovacuum') = 'on'";
    let rows = session.query(sql, &[]).await?;
    let row = rows.first().ok_or_else(DbError::unreadable)?;
    section.note("server", format_args!("PostgreSQL {}", row.try_get::<_, &str>(0)?));
    for (column, setting) in [(1, "fsync"), (2, "synchronous_commit")] {
        if !row.try_get(column)? {
            let cause = format!(
                "{setting} is off, so a crash can lose counts and usage that were confirmed"
            );
            section.advise(Severity::Volatile, cause, format_args!("set {setting} to on"));
        }
    }
    if !row.try_get(3)? {
        section.advise(
            Severity::Warning,
            "autovacuum is off, so the tables will keep growing",
            "set autovacuum to on",
        );
    }
    let url = &session.config.url;
    if url.is_remote() && url.tls.verification == Verification::Nothing {
        let cause = match url.driver.get_ssl_mode() {
            SslMode::Disable => "the connection is not encrypted",
            _ => {
                "the server's certificate is not verified, so the connection is open to interception"
            }
        };
        section.advise(
            Severity::Warning,
            cause,
            "add sslmode=verify-full, and sslrootcert=FILE for a private authority",
        );
    }
    Ok(())
}
