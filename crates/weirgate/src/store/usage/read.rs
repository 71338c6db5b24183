//! Reading the usage record.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use super::UsageRecord;
use super::book::{Clients, Lines, Posting};
use super::day::Day;
use super::line::{Line, Source};
use crate::store::StoreError;
use crate::{Key, Pending};

/// A page of an export has the lines of one bucket on this many days.
const EXPORT_DAYS: usize = 32;

/// What one client has used on one day, of one model. [`UsageRecord`] has an example.
///
/// A sum is negative if more has been [refunded](crate::Charge::refund) on that day than was used.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The [digest](Key::digest) of the client's key.
    pub id: [u8; 16],
    /// The account's name, an address, or the charge's [label](crate::Charge::label).
    pub label: Option<Arc<str>>,
    /// The day on which the requests were admitted.
    pub day: Day,
    /// The charge's [model](crate::Charge::model).
    pub model: Option<Arc<str>>,
    /// The requests that were admitted, and not refunded.
    pub requests: i64,
    /// The sum of their costs.
    pub units: i64,
    /// The sum of their prices, in billionths of a dollar.
    pub nanodollars: i64,
}

impl Usage {
    /// The label, or else a short digest, since other keys are secrets.
    pub fn client(&self) -> String {
        self.label.as_deref().map_or_else(|| Key::from_digest(self.id).to_string(), str::to_owned)
    }
}

/// One item for each model of a line that has any use.
fn items(day: Day, digest: u128, line: Line, counts_unconfirmed: bool) -> Vec<Usage> {
    let mut items: Vec<Usage> = Vec::with_capacity(1);
    for sum in
        line.sums.into_iter().filter(|it| counts_unconfirmed || it.source != Source::UNCONFIRMED)
    {
        let at = items.iter().position(|item| item.model == sum.model).unwrap_or_else(|| {
            let (id, label, model) = (digest.to_be_bytes(), line.label.clone(), sum.model);
            items.push(Usage { id, label, day, model, requests: 0, units: 0, nanodollars: 0 });
            items.len() - 1
        });
        let sign = if sum.is_refund { -1 } else { 1 };
        let add =
            |total: &mut i64, amount: u64| *total = total.saturating_add(sign * amount as i64);
        add(&mut items[at].requests, sum.amounts.requests);
        add(&mut items[at].units, sum.amounts.units);
        add(&mut items[at].nanodollars, sum.amounts.money);
    }
    items.retain(|item| (item.requests, item.units, item.nanodollars) != (0, 0, 0));
    items
}

impl UsageRecord {
    /// All usage of the limiters of this name on these days, in no order. It has all of this process's usage,
    /// and that of others up to a moment ago.
    pub fn read(
        &self,
        limiter: &str,
        days: RangeInclusive<Day>,
    ) -> Pending<Result<Vec<Usage>, StoreError>> {
        let (this, limiter) = (self.clone(), limiter.to_owned());
        Pending::later(async move {
            let mut all = Vec::new();
            this.scan(&limiter, days, |some| all.extend(some)).await?;
            Ok(all)
        })
    }

    /// Like [`read`](Self::read), for one key.
    pub fn read_key(
        &self,
        limiter: &str,
        key: impl Into<Key>,
        days: RangeInclusive<Day>,
    ) -> Pending<Result<Vec<Usage>, StoreError>> {
        let (this, limiter) = (self.clone(), limiter.to_owned());
        let client = Clients::One(u128::from_be_bytes(key.into().digest()));
        Pending::later(async move {
            let days = this.days(&limiter, days).await?;
            let lines = this.writer.book.read(&limiter, &days, client).await?;
            Ok(lines
                .into_iter()
                .flat_map(|(day, digest, line)| items(day, digest, line, true))
                .collect())
        })
    }

    /// Like [`read`](Self::read), for a record that is too large to hold. `each` is called up to 256 times,
    /// and gets all of a client's usage in one call.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub async fn scan(
        &self,
        limiter: &str,
        days: RangeInclusive<Day>,
        mut each: impl FnMut(Vec<Usage>),
    ) -> Result<(), StoreError> {
        let days = self.days(limiter, days).await?;
        for bucket in (0..=u8::MAX).filter(|_| !days.is_empty()) {
            each(self.read_bucket(limiter, &days, bucket).await?);
        }
        Ok(())
    }

    pub(crate) async fn read_bucket(
        &self,
        limiter: &str,
        days: &[Day],
        bucket: u8,
    ) -> Result<Vec<Usage>, StoreError> {
        let lines: Lines = self.writer.book.read(limiter, days, Clients::Bucket(bucket)).await?;
        let is_sure = |line: &Line| line.sums.iter().any(|sum| sum.source != Source::UNCONFIRMED);
        let mut doubtful =
            HashSet::<u128>::from_iter(lines.iter().filter(|it| !is_sure(&it.2)).map(|it| it.1));
        if !doubtful.is_empty() {
            lines.iter().filter(|it| is_sure(&it.2)).for_each(|it| _ = doubtful.remove(&it.1));
            doubtful.retain(|digest| !self.writer.cache.knows(*digest));
        }
        let read = |(day, digest, line)| items(day, digest, line, !doubtful.contains(&digest));
        Ok(lines.into_iter().flat_map(read).collect())
    }

    /// The names of the limiters that have recorded any usage.
    pub fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>> {
        let this = self.clone();
        Pending::later(async move {
            this.flush().await?;
            let mut names = this.writer.book.limiters().await?;
            names.sort();
            Ok(names)
        })
    }

    pub(crate) async fn days(
        &self,
        limiter: &str,
        range: RangeInclusive<Day>,
    ) -> Result<Vec<Day>, StoreError> {
        // A store that is too full for new usage can still be read.
        if let Err(error) = self.flush().await
            && !error.is_full()
        {
            return Err(error);
        }
        let mut days = self.writer.book.days(limiter).await?;
        days.retain(|day| range.contains(day));
        Ok(days)
    }

    /// The next lines of an export, and the cursor after them. A cursor has a limiter's name in hex, a day and
    /// a bucket, or is empty.
    pub(crate) async fn export(
        &self,
        cursor: &str,
    ) -> Result<(Vec<Posting>, Option<String>), StoreError> {
        let read = || {
            let [name, day, bucket] = Vec::from_iter(cursor.split('.')).try_into().ok()?;
            Some((
                String::from_utf8(hex::decode(name).ok()?).ok()?,
                Day(day.parse().ok()?),
                bucket.parse().ok()?,
            ))
        };
        let bad = || StoreError::invalid("`after` must be the `next` of a page");
        let start = if cursor.is_empty() { Some(Default::default()) } else { read() };
        let (name, first, bucket): (String, Day, u8) = start.ok_or_else(bad)?;
        for limiter in self.limiters().await?.into_iter().filter(|it| *it >= name) {
            let (first, mut bucket) = if limiter == name { (first, bucket) } else { (Day::MIN, 0) };
            let mut days = self.days(&limiter, first..=Day::MAX).await?;
            let Some(&earliest) = days.first() else { continue };
            // The days of a page must not depend on which of them have lines, since that changes.
            let first = if bucket == 0 { earliest } else { first };
            let end = Day(first.0.saturating_add(EXPORT_DAYS as u32));
            days.retain(|day| *day < end);
            let mut postings = Vec::new();
            let (day, bucket) = loop {
                for (day, digest, line) in
                    self.writer.book.read(&limiter, &days, Clients::Bucket(bucket)).await?
                {
                    postings.push(Posting {
                        limiter: limiter.as_str().into(),
                        day,
                        digest,
                        is_named: true,
                        line,
                    });
                }
                match bucket.checked_add(1) {
                    None => break (end, 0),
                    Some(next) if postings.len() >= 1000 => break (first, next),
                    Some(next) => bucket = next,
                }
            };
            return Ok((postings, Some(format!("{}.{}.{bucket}", hex::encode(limiter), day.0))));
        }
        Ok((Vec::new(), None))
    }
}
