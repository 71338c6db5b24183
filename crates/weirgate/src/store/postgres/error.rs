//! What has gone wrong, and what the operator can do about it.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use tokio_postgres::error::{Severity, SqlState};

use crate::store::StoreError;

pub(super) const GRANT_FIX: &str =
    "have an administrator run the SQL that `weirgate check --connect` prints";
pub(super) const SCHEMA_FIX: &str = "give Weirgate a schema of its own with --store-prefix";
const LOGIN_FIX: &str =
    "check the URL's user and password, in which / ? and % are written as %2F %3F and %25";
const DATABASE_FIX: &str = "create the database, or correct its name in the URL";
const CONNECTIONS_FIX: &str = "each instance needs 3 connections; raise max_connections, the role's \
    connection limit or the pooler's max_client_conn, or connect through a pooler";
/// PgBouncer has one code for all its errors, and the driver has none, so these are known by their words.
const WORDED: [(&str, ErrorKind, &str); 9] = [
    ("authentication failed", ErrorKind::Setup, LOGIN_FIX),
    ("password missing", ErrorKind::Setup, "put the password in the URL; PGPASSWORD is not read"),
    ("no more connections", ErrorKind::Lost, CONNECTIONS_FIX),
    ("database \"", ErrorKind::Setup, DATABASE_FIX),
    ("no such database", ErrorKind::Setup, DATABASE_FIX),
    ("statement pooling", ErrorKind::Setup, "set the pooler's pool_mode to transaction"),
    ("does not support TLS", ErrorKind::Setup, "turn ssl on in the server or the pooler"),
    ("error deserializing", ErrorKind::Setup, SCHEMA_FIX),
    (
        "invalid peer certificate",
        ErrorKind::Setup,
        "trust the server's authority with sslrootcert=FILE; its certificate must be of X.509 version 3, and \
         for verify-full have the URL's host as a subjectAltName",
    ),
];
pub(super) const PRIMARY_FIX: &str = "use the address of the primary";

#[derive(Clone, Debug)]
pub(super) struct DbError {
    pub kind: ErrorKind,
    pub cause: String,
    pub fix: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ErrorKind {
    /// The connection has ended or is silent, so a commit that was sent may or may not hold.
    Lost,
    /// The server has rolled back and closed the connection, since this process was too slow.
    Idle,
    /// A statement has failed, so its transaction does not commit. The same holds for the kinds below.
    Rejected,
    Full,
    /// It lasts until the operator changes something.
    Setup,
    /// The role lacks a right.
    Denied,
}

impl DbError {
    pub fn new(kind: ErrorKind, cause: impl fmt::Display, fix: Option<&'static str>) -> Self {
        Self { kind, cause: cause.to_string(), fix }
    }

    pub fn setup(cause: impl fmt::Display, fix: &'static str) -> Self {
        Self::new(ErrorKind::Setup, cause, Some(fix))
    }

    pub fn timeout(time: Duration) -> Self {
        Self::new(ErrorKind::Lost, format!("no answer within {time:?}"), None)
    }

    pub fn unreadable() -> Self {
        Self::new(ErrorKind::Rejected, "the tables hold something that cannot be read", None)
    }

    pub fn needs_operator(&self) -> bool {
        matches!(self.kind, ErrorKind::Setup | ErrorKind::Denied)
    }

    /// Whether the connection is sound, and a new one would meet the same error.
    pub fn spares_connection(&self) -> bool {
        matches!(self.kind, ErrorKind::Rejected | ErrorKind::Full | ErrorKind::Denied)
    }

    /// Whether a commit that has met this error may hold.
    pub fn leaves_doubt(&self) -> bool {
        self.kind == ErrorKind::Lost
    }

    fn worded(cause: String) -> Self {
        let known = WORDED.into_iter().find(|(words, ..)| cause.contains(words));
        Self { kind: known.map_or(ErrorKind::Lost, |it| it.1), fix: known.map(|it| it.2), cause }
    }

    fn of_server(error: &tokio_postgres::error::DbError) -> Self {
        use ErrorKind::{Denied, Full, Idle, Lost, Rejected, Setup};
        let (code, message) = (error.code(), error.message());
        let (kind, fix) = match *code {
            SqlState::INVALID_PASSWORD => (Setup, Some(LOGIN_FIX)),
            SqlState::INVALID_AUTHORIZATION_SPECIFICATION => (
                Setup,
                Some("check the URL's user and sslmode, and that the server lets this host in"),
            ),
            SqlState::INVALID_CATALOG_NAME => (Setup, Some(DATABASE_FIX)),
            SqlState::INSUFFICIENT_PRIVILEGE => (Denied, Some(GRANT_FIX)),
            SqlState::READ_ONLY_SQL_TRANSACTION => (Setup, Some(PRIMARY_FIX)),
            SqlState::UNDEFINED_TABLE
            | SqlState::INVALID_SCHEMA_NAME
            | SqlState::DUPLICATE_TABLE => (Setup, Some(SCHEMA_FIX)),
            SqlState::UNDEFINED_COLUMN => (Rejected, Some(SCHEMA_FIX)),
            SqlState::TOO_MANY_CONNECTIONS => (Lost, Some(CONNECTIONS_FIX)),
            SqlState::DISK_FULL => (Full, Some("give the database more space")),
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => (Idle, None),
            SqlState::PROTOCOL_VIOLATION => return Self::worded(message.into()),
            // These classes are about the connection or the server, and can come after a commit.
            _ if ["08", "57P", "40003", "XX"]
                .iter()
                .any(|class| code.code().starts_with(class)) =>
            {
                (Lost, None)
            }
            _ if error.parsed_severity() == Some(Severity::Error) => (Rejected, None),
            _ => (Lost, None),
        };
        Self::new(kind, format!("{message} (SQLSTATE {})", code.code()), fix)
    }
}

impl From<tokio_postgres::Error> for DbError {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
            (Some(error), _) => Self::of_server(error),
            (None, Some(source)) => Self::worded(format!("{error}: {source}")),
            (None, None) => Self::worded(error.to_string()),
        }
    }
}

impl From<DbError> for StoreError {
    fn from(error: DbError) -> Self {
        if error.kind == ErrorKind::Full { Self::full(error) } else { Self::failed(error) }
    }
}

impl fmt::Display for DbError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.fix.map_or(Ok(()), |fix| write!(f, "; {fix}"))
    }
}

impl Error for DbError {}

/// Whether `text`, which shows a [`DbError`], is about a full disk.
pub(super) fn shows_full(text: &str) -> bool {
    text.contains(&format!("(SQLSTATE {})", SqlState::DISK_FULL.code()))
}
