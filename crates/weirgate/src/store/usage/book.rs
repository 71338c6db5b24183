//! Where a usage record is stored.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::day::Day;
use super::line::{Line, OTHERS, Source};
use crate::Pending;
use crate::name::Name;
use crate::store::StoreError;

/// The digest under which the clients past the cap are summed.
pub(crate) const OTHERS_DIGEST: u128 = 0;
/// A limiter's record holds as many lines in all as this many days at the cap.
pub(crate) const DAYS_AT_CAP: u64 = 40;

/// A line to merge into the record.
#[derive(Clone, Debug)]
pub(crate) struct Posting {
    pub limiter: Name,
    pub day: Day,
    pub digest: u128,
    /// Whether the client gets a line of its own also past the cap.
    pub is_named: bool,
    pub line: Line,
}

impl Posting {
    /// `value` has the day and the line, as an export writes them.
    pub fn imported(limiter: &str, digest: u128, value: &str) -> Option<Self> {
        let (day, line) = value.split_once('\t')?;
        let day = day.parse().ok().map(Day).filter(|day| *day <= Day::MAX)?;
        let line =
            Line::parse(line).filter(|it| it.sums.iter().all(|it| it.source != Source::NEW))?;
        Some(Self { limiter: limiter.into(), day, digest, is_named: true, line })
    }

    /// The digest and the label of the line that takes this posting. `lines` has how many lines its limiter
    /// has on that day, and on all days.
    pub fn target(
        &self,
        has_line: bool,
        lines: [u64; 2],
        max_clients: u64,
    ) -> (u128, Option<Arc<str>>) {
        let is_full = lines[0] >= max_clients || lines[1] >= DAYS_AT_CAP * max_clients;
        if is_full && !self.is_named && !has_line {
            (OTHERS_DIGEST, Some(OTHERS.into()))
        } else {
            (self.digest, self.line.label.clone())
        }
    }
}

/// Postings that are stored all or not at all, and only once however often they are sent.
pub(crate) struct Batch {
    /// Each writer numbers its batches, and sends one only when the one before it is stored.
    pub writer: u64,
    pub number: u64,
    pub postings: Vec<Posting>,
    #[cfg_attr(not(feature = "remote"), allow(dead_code))]
    pub today: Day,
    /// Earlier days are removed.
    pub first_kept: Day,
    /// The most lines of a limiter on one day, beyond which only named clients get one.
    pub max_clients: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Clients {
    /// Those whose digests start with this byte. So a large record is read in short steps.
    Bucket(u8),
    One(u128),
}

impl Clients {
    pub fn digests(self) -> RangeInclusive<u128> {
        match self {
            Self::Bucket(byte) => {
                u128::from(byte) << 120..=u128::from(byte) << 120 | u128::MAX >> 8
            }
            Self::One(digest) => digest..=digest,
        }
    }
}

pub(crate) type Lines = Vec<(Day, u128, Line)>;

pub(crate) trait Book: Send + Sync {
    fn write(&self, batch: Arc<Batch>) -> Pending<Result<(), StoreError>>;

    fn limiters(&self) -> Pending<Result<Vec<String>, StoreError>>;

    /// The days on which the limiter has lines, in order.
    fn days(&self, limiter: &str) -> Pending<Result<Vec<Day>, StoreError>>;

    fn read(
        &self,
        limiter: &str,
        days: &[Day],
        clients: Clients,
    ) -> Pending<Result<Lines, StoreError>>;

    /// Brings this process's copy of the accounts up to date.
    fn sync(&self) -> Pending<Result<(), StoreError>> {
        Pending::ready(Ok(()))
    }

    /// Whether other processes write it too.
    fn is_shared(&self) -> bool;
}
