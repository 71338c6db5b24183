//! Lines as rows. A refund's numbers are negative, so that plain sums give an invoice.

use std::collections::BTreeMap;

use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::Key;
use crate::store::postgres::error::DbError;
use crate::store::postgres::session::Session;
use crate::store::usage::{Amounts, Clients, Day, Line, Lines, Source, Sum, clean};

/// A line's limiter, day and client.
pub(super) type Place = (String, Day, u128);

const COLUMNS: &str = "rule, day - date 'epoch', id, client, model, is_refund, source, requests, units, \
    (dollars * 1000000000)::bigint";

pub(super) fn day(row: &Row, column: usize) -> Result<Day, DbError> {
    row.try_get::<_, i32>(column)?.try_into().map(Day).map_err(|_| DbError::unreadable())
}

/// How a client without a label is shown.
fn shown(digest: u128) -> String {
    Key::from_digest(digest.to_be_bytes()).to_string()
}

fn lines_of(rows: &[Row]) -> Result<BTreeMap<Place, Line>, DbError> {
    let mut lines = BTreeMap::<Place, Line>::new();
    for row in rows {
        let id = row.try_get::<_, &[u8]>(2)?.try_into().map_err(|_| DbError::unreadable())?;
        let (digest, client) = (u128::from_be_bytes(id), row.try_get(3)?);
        let line = lines.entry((row.try_get(0)?, day(row, 1)?, digest)).or_default();
        if line.label.is_none() && client != shown(digest) {
            line.label = clean(client);
        }
        let amount = |column| row.try_get(column).map(i64::unsigned_abs);
        line.sums.push(Sum {
            model: clean(row.try_get(4)?),
            is_refund: row.try_get(5)?,
            source: Source(row.try_get::<_, i32>(6)?.cast_unsigned()),
            amounts: Amounts { requests: amount(7)?, units: amount(8)?, money: amount(9)? },
        });
    }
    Ok(lines)
}

pub(super) async fn read(
    session: &Session,
    limiter: &str,
    days: &[Day],
    clients: Clients,
) -> Result<Lines, DbError> {
    // `OFFSET 0` keeps the planner to one index scan for each day, whatever its statistics say.
    let sql = format!(
        "SELECT {COLUMNS} FROM unnest($2) wanted, LATERAL (
            SELECT * FROM weirgate.usage WHERE day = date 'epoch' + wanted AND rule = $1 AND id BETWEEN $3 AND $4 OFFSET 0
        ) found"
    );
    let (days, digests) =
        (Vec::from_iter(days.iter().map(|day| day.0.cast_signed())), clients.digests());
    let [first, last] =
        [digests.start(), digests.end()].map(|digest| digest.to_be_bytes().to_vec());
    let parameters = [
        (&limiter as _, Type::TEXT),
        (&days as _, Type::INT4_ARRAY),
        (&first as _, Type::BYTEA),
        (&last as _, Type::BYTEA),
    ];
    let lines = lines_of(&session.query_alone(&sql, &parameters).await?)?;
    Ok(lines.into_iter().map(|((_, day, digest), line)| (day, digest, line)).collect())
}

/// The lines that there are in these places, within the open transaction.
pub(super) async fn load(
    session: &Session,
    places: &[&Place],
) -> Result<BTreeMap<Place, Line>, DbError> {
    let sql = format!(
        "SELECT {COLUMNS} FROM unnest($1, $2, $3) wanted (name, number, digest), LATERAL (
            SELECT * FROM weirgate.usage WHERE day = date 'epoch' + number AND rule = name AND id = digest OFFSET 0
        ) found"
    );
    let (rules, days, ids) = columns(places.iter().copied());
    let parameters = [
        (&rules as _, Type::TEXT_ARRAY),
        (&days as _, Type::INT4_ARRAY),
        (&ids as _, Type::BYTEA_ARRAY),
    ];
    lines_of(&session.query(&sql, &parameters).await?)
}

/// Stores sums of these lines, within the open transaction.
pub(super) async fn save(session: &Session, sums: &[(&Place, &Line, &Sum)]) -> Result<(), DbError> {
    let sql = "INSERT INTO weirgate.usage (rule, day, id, client, model, is_refund, source, requests, units, dollars)
        SELECT rule, date 'epoch' + day, id, client, model, is_refund, source, requests, units, money * 0.000000001
        FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
            new (rule, day, id, client, model, is_refund, source, requests, units, money)
        ON CONFLICT (day, rule, id, model, is_refund, source) DO UPDATE
        SET client = excluded.client, requests = excluded.requests, units = excluded.units, dollars = excluded.dollars";
    let (rules, days, ids) = columns(sums.iter().map(|it| it.0));
    let client = |(place, line, _): &(&Place, &Line, _)| {
        line.label.as_deref().map_or_else(|| shown(place.2), Into::into)
    };
    let each = || sums.iter().map(|it| it.2);
    let amounts = |amount: fn(Amounts) -> u64| {
        Vec::from_iter(
            each()
                .map(|sum| amount(sum.amounts).cast_signed() * if sum.is_refund { -1 } else { 1 }),
        )
    };
    let parameters = [
        (&rules as _, Type::TEXT_ARRAY),
        (&days as _, Type::INT4_ARRAY),
        (&ids as _, Type::BYTEA_ARRAY),
        (&Vec::from_iter(sums.iter().map(client)) as _, Type::TEXT_ARRAY),
        (
            &Vec::from_iter(each().map(|sum| sum.model.as_deref().unwrap_or_default())) as _,
            Type::TEXT_ARRAY,
        ),
        (&Vec::from_iter(each().map(|sum| sum.is_refund)) as _, Type::BOOL_ARRAY),
        (&Vec::from_iter(each().map(|sum| sum.source.0.cast_signed())) as _, Type::INT4_ARRAY),
        (&amounts(|it| it.requests) as _, Type::INT8_ARRAY),
        (&amounts(|it| it.units) as _, Type::INT8_ARRAY),
        (&amounts(|it| it.money) as _, Type::INT8_ARRAY),
    ];
    session.query(sql, &parameters).await.map(drop)
}

fn columns<'a>(places: impl Iterator<Item = &'a Place>) -> (Vec<&'a str>, Vec<i32>, Vec<Vec<u8>>) {
    places
        .map(|(rule, day, digest)| (&**rule, day.0.cast_signed(), digest.to_be_bytes().to_vec()))
        .collect()
}
