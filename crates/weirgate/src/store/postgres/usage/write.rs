//! Merges a batch into the usage record, once. Writers take turns, so the caps are exact.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{try_join, try_join4};
use tokio_postgres::types::Type;

use super::rows::{self, Place};
use crate::store::postgres::config::stored_name;
use crate::store::postgres::error::DbError;
use crate::store::postgres::session::Session;
use crate::store::usage::{Batch, Day, Line, OTHERS_DIGEST, Posting, Source, clean};

/// How many old rows each batch deletes. It is far more than a batch adds.
const SWEEP_ROWS: i64 = 5000;

/// How many lines each limiter has on each day.
type Counts = BTreeMap<(String, Day), u64>;

pub(super) async fn write(session: &Session, batch: &Batch) -> Result<(), DbError> {
    let kept = || batch.postings.iter().filter(|posting| posting.day >= batch.first_kept);
    let place = |posting: &Posting, digest| {
        (stored_name(&posting.limiter).into_owned(), posting.day, digest)
    };
    let places = BTreeSet::from_iter(
        kept().flat_map(|it| [it.digest, OTHERS_DIGEST].map(|digest| place(it, digest))),
    );
    let places = Vec::from_iter(&places);

    // These share a round trip, and run in their order.
    let ((), source, (counts, has_old_days), stored) = try_join4(
        session.begin("usage"),
        claim(session, batch),
        counts(session, batch, &places),
        rows::load(session, &places),
    )
    .await?;
    let Some(source) = source else { return session.commit().await };

    let (mut lines, mut new_lines, mut totals) =
        (stored.clone(), Counts::new(), BTreeMap::<String, u64>::new());
    counts.iter().for_each(|((rule, _), count)| *totals.entry(rule.clone()).or_default() += count);
    for posting in kept() {
        let own = place(posting, posting.digest);
        let day = (own.0.clone(), own.1);
        let on_day = [&counts, &new_lines].iter().filter_map(|counts| counts.get(&day)).sum();
        let total = totals.entry(own.0.clone()).or_default();
        let (digest, label) =
            posting.target(lines.contains_key(&own), [on_day, *total], batch.max_clients);
        let line = lines.entry(place(posting, digest)).or_insert_with(|| {
            *total += 1;
            *new_lines.entry(day).or_default() += 1;
            Line::default()
        });
        line.label = line.label.take().or(label.as_deref().and_then(clean));
        posting.line.sums.iter().for_each(|sum| line.add(sum.clone(), source));
    }
    let mut changed = Vec::new();
    for (place, line) in &lines {
        let before = stored.get(place).filter(|before| before.label == line.label);
        let sums =
            line.sums.iter().filter(|sum| !before.is_some_and(|before| before.sums.contains(sum)));
        changed.extend(sums.map(|sum| (place, line, sum)));
    }
    try_join(rows::save(session, &changed), add_counts(session, &new_lines)).await?;
    if has_old_days {
        sweep(session, batch.first_kept).await?;
    }
    session.commit().await
}

/// Notes the batch as written, and returns the record's source. `None` if it was written before.
async fn claim(session: &Session, batch: &Batch) -> Result<Option<Source>, DbError> {
    let sql = "INSERT INTO weirgate.usage_writers AS writer (id, last_batch, day) VALUES ($1, $2, date 'epoch' + $3)
        ON CONFLICT (id) DO UPDATE SET last_batch = excluded.last_batch, day = excluded.day
        WHERE writer.last_batch < excluded.last_batch
        RETURNING (SELECT source FROM weirgate.schema_version)";
    let parameters = [
        (&batch.writer.cast_signed() as _, Type::INT8),
        (&batch.number.cast_signed() as _, Type::INT8),
        (&batch.today.0.cast_signed() as _, Type::INT4),
    ];
    let rows = session.query(sql, &parameters).await?;
    rows.first().map(|row| Ok(Source(row.try_get::<_, i32>(0)?.cast_unsigned()))).transpose()
}

/// The counts of the kept days for the limiters of these places, and whether any limiter has older days.
async fn counts(
    session: &Session,
    batch: &Batch,
    places: &[&Place],
) -> Result<(Counts, bool), DbError> {
    let sql = "SELECT rule, day - date 'epoch', clients FROM weirgate.usage_days
        WHERE rule = ANY ($1) OR day < date 'epoch' + $2";
    let mut rules = Vec::from_iter(places.iter().map(|place| &*place.0));
    rules.dedup();
    let parameters =
        [(&rules as _, Type::TEXT_ARRAY), (&batch.first_kept.0.cast_signed() as _, Type::INT4)];
    let (mut counts, mut has_old_days) = (Counts::new(), false);
    for row in session.query(sql, &parameters).await? {
        match rows::day(&row, 1)? {
            day if day < batch.first_kept => has_old_days = true,
            day => {
                _ = counts.insert((row.try_get(0)?, day), row.try_get::<_, i64>(2)?.unsigned_abs());
            }
        }
    }
    Ok((counts, has_old_days))
}

async fn add_counts(session: &Session, new_lines: &Counts) -> Result<(), DbError> {
    let sql = "INSERT INTO weirgate.usage_days AS old (rule, day, clients)
        SELECT rule, date 'epoch' + day, clients FROM unnest($1, $2, $3) new (rule, day, clients)
        ON CONFLICT (rule, day) DO UPDATE SET clients = old.clients + excluded.clients";
    let (rules, days, counts): (Vec<_>, Vec<_>, Vec<_>) = new_lines
        .iter()
        .map(|((rule, day), count)| (rule, day.0.cast_signed(), count.cast_signed()))
        .collect();
    let parameters = [
        (&rules as _, Type::TEXT_ARRAY),
        (&days as _, Type::INT4_ARRAY),
        (&counts as _, Type::INT8_ARRAY),
    ];
    session.query(sql, &parameters).await.map(drop)
}

/// Deletes some rows of the days before `first_kept`, and after the last of them the days themselves.
async fn sweep(session: &Session, first_kept: Day) -> Result<(), DbError> {
    let sql = "WITH old AS (
            DELETE FROM weirgate.usage WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM weirgate.usage WHERE day < date 'epoch' + $1 ORDER BY day LIMIT $2
            )) RETURNING true
        ), writers AS (
            DELETE FROM weirgate.usage_writers WHERE day < date 'epoch' + $1
        )
        DELETE FROM weirgate.usage_days WHERE day < date 'epoch' + $1 AND (SELECT count(*) FROM old) < $2";
    let parameters =
        [(&first_kept.0.cast_signed() as _, Type::INT4), (&SWEEP_ROWS as _, Type::INT8)];
    session.query(sql, &parameters).await.map(drop)
}
