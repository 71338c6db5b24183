//! The table `records`: bans, overrides, accounts, credits and events, as a [`Replica`] reads them.

use tokio_postgres::types::Type;

use super::counters::SWEEP_ROWS;
use super::error::DbError;
use super::schema;
use super::session::Session;
use crate::store::registry::{Edit, NEVER, PAGE, Replica, Row, Span};

pub(super) struct Page {
    /// The database's time.
    pub now: u64,
    /// It changes when the server restarts or the tables are made anew, after which versions may repeat.
    pub epoch: i64,
    pub rows: Vec<Row>,
}

/// The next rows after `version`.
pub(super) async fn read(
    session: &Session,
    version: u64,
    is_in_transaction: bool,
) -> Result<Page, DbError> {
    let sql = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
            extract(epoch FROM pg_postmaster_start_time())::bigint + store.tableoid::bigint, store.version,
            page.version, kind, field, value
        FROM weirgate.schema_version store LEFT JOIN (
            SELECT * FROM weirgate.records WHERE version > $1 ORDER BY version LIMIT $2
        ) page ON true ORDER BY page.version";
    let parameters = [(&version.cast_signed() as _, Type::INT8), (&(PAGE as i64) as _, Type::INT8)];
    let found = match is_in_transaction {
        true => session.query(sql, &parameters).await?,
        false => session.query_alone(sql, &parameters).await?,
    };
    let first = found.first().ok_or_else(DbError::unreadable)?;
    schema::check_version(first.try_get(2)?)?;
    let now = session.config.time(first.try_get::<_, i64>(0)?.cast_unsigned());
    let mut page = Page { now, epoch: first.try_get(1)?, rows: Vec::new() };
    for row in &found {
        let Some(version) = row.try_get::<_, Option<i64>>(3)? else { break };
        page.rows.push(Row::new(version, row.try_get(4)?, row.try_get(5)?, row.try_get(6)?));
    }
    Ok(page)
}

/// Stores edits of different records. Their times count from `now`, which is the database's.
pub(super) async fn write(session: &Session, edits: &[Edit], now: u64) -> Result<(), DbError> {
    let sql = "INSERT INTO weirgate.records (id, kind, field, ends, expires, value)
        SELECT sha256(field), * FROM unnest($1, $2, $3, $4, $5) new (kind, field, ends, expires, value)
        ON CONFLICT (kind, id) DO UPDATE
        SET version = excluded.version, ends = excluded.ends, expires = excluded.expires, value = excluded.value";
    let span = |edit: &Edit| {
        edit.new.as_ref().map_or(Span { ends: 0, forgotten: 0 }, |new| new.1).after(now)
    };
    let column = |time: fn(Span) -> u64| {
        Vec::from_iter(edits.iter().map(|edit| time(span(edit)).min(NEVER / 2).cast_signed()))
    };
    let value = |edit: &Edit| Some(edit.new.as_ref()?.0.value(span(edit)).into_bytes());
    let parameters = [
        (&Vec::from_iter(edits.iter().map(|edit| edit.topic.name())) as _, Type::TEXT_ARRAY),
        (
            &Vec::from_iter(edits.iter().map(|edit| edit.subject.field().into_bytes())) as _,
            Type::BYTEA_ARRAY,
        ),
        (&column(|span| span.ends) as _, Type::INT8_ARRAY),
        (&column(|span| span.forgotten) as _, Type::INT8_ARRAY),
        (&Vec::from_iter(edits.iter().map(value)) as _, Type::BYTEA_ARRAY),
    ];
    session.query(sql, &parameters).await.map(drop)
}

/// Deletes some rows that are of no more use, and returns how many.
pub(super) async fn sweep(session: &Session, replica: &Replica) -> Result<usize, DbError> {
    let sql = "DELETE FROM weirgate.records WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM weirgate.records WHERE expires < $1 OR ($2 AND kind = 'bans' AND ends < $1)
        LIMIT $3 FOR UPDATE SKIP LOCKED
    )) RETURNING true";
    let (before, has_many_bans) = (replica.expired_before(), replica.has_many_bans());
    let parameters = [
        (&before as _, Type::INT8),
        (&has_many_bans as _, Type::BOOL),
        (&(SWEEP_ROWS as i64) as _, Type::INT8),
    ];
    Ok(session.query_alone(sql, &parameters).await?.len())
}
