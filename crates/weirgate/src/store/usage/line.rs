//! One client's usage on one day, as it is stored.
//!
//! A line is a list of sums that only grow. Each sum belongs to the store that first recorded it, and refunds
//! have sums of their own. So a copy from another store is merged by taking the larger of each sum, and can
//! be merged any number of times. `usage.lua` merges in the same way.
//!
//! This is version 1. Parts are separated by tabs. A line has one client's usage on one day. It starts with
//! `1` and the client's name, which may be empty. Then each sum has four parts:
//!
//! | Part | Is |
//! |---|---|
//! | tag | 8 hex digits for the store that first recorded it; `+`, or `-` for refunds; and the model |
//! | requests, units, money | numbers that only grow. Money is in billionths of a dollar |
//!
//! The stores 0 and 1 stand for use that a counter had before the record began, and 2 for use that no store
//! has yet.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

const VERSION: &str = "1";
/// The most that a sum holds. It is below 2^53, so that it is exact in Lua.
const MAX_SUM: u64 = 9_000_000_000_000_000;
/// A line with this many sums counts further models as [`OTHERS`].
const MAX_SUMS: usize = 64;
const MAX_TEXT_BYTES: usize = 200;
/// The name of the clients, or of the models, that are summed as one.
pub(crate) const OTHERS: &str = "(others)";

/// The store that has recorded a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source(pub u32);

impl Source {
    /// Use that a counter had before the record began.
    pub const OPENING: Self = Self(0);
    /// The same, from a counter that may have been another limiter's. It counts once its client is seen.
    pub const UNCONFIRMED: Self = Self(1);
    /// New use, which the store adds under its own source.
    pub const NEW: Self = Self(2);

    pub fn random() -> Self {
        Self(fastrand::u32(3..))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Amounts {
    pub requests: u64,
    pub units: u64,
    /// In billionths of a dollar.
    pub money: u64,
}

impl Amounts {
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, |one, other| one.saturating_add(other).min(MAX_SUM))
    }

    #[inline]
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            requests: join(self.requests, other.requests),
            units: join(self.units, other.units),
            money: join(self.money, other.money),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sum {
    pub source: Source,
    pub is_refund: bool,
    pub model: Option<Arc<str>>,
    pub amounts: Amounts,
}

impl Sum {
    #[inline]
    pub fn new(amounts: Amounts, is_refund: bool, model: Option<Arc<str>>) -> Self {
        Self { source: Source::NEW, is_refund, model, amounts: amounts.plus(Amounts::default()) }
    }

    #[inline]
    fn is_like(&self, other: &Self) -> bool {
        (self.source, self.is_refund, &self.model) == (other.source, other.is_refund, &other.model)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Line {
    /// How the client is shown, unless that is by its digest.
    pub label: Option<Arc<str>>,
    pub sums: SmallVec<[Sum; 1]>,
}

impl Line {
    /// Adds new use under the source `own`, and merges a copy of any other.
    #[inline]
    pub fn add(&mut self, mut sum: Sum, own: Source) {
        let is_new = sum.source == Source::NEW;
        if is_new {
            sum.source = own;
            if self.sums.len() >= MAX_SUMS && !self.sums.iter().any(|it| it.is_like(&sum)) {
                sum.model = sum.model.map(|_| OTHERS.into());
            }
        }
        match self.sums.iter_mut().find(|it| it.is_like(&sum)) {
            Some(like) if is_new => like.amounts = like.amounts.plus(sum.amounts),
            Some(like) => like.amounts = like.amounts.zip(sum.amounts, u64::max),
            None => self.sums.push(sum),
        }
    }

    /// `None` if the text is damaged, or from a later release.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = Vec::from_iter(text.split('\t'));
        let [VERSION, label, rest @ ..] = &parts[..] else { return None };
        let (sums, []) = rest.as_chunks() else { return None };
        let read = |[tag, requests, units, money]: &[&str; 4]| {
            let number = |text: &str| text.parse().ok().filter(|number| *number <= MAX_SUM);
            let (source, rest) = tag.split_at_checked(8)?;
            let (sign @ ("+" | "-"), model) = rest.split_at_checked(1)? else { return None };
            Some(Sum {
                source: Source(u32::from_str_radix(source, 16).ok()?),
                is_refund: sign == "-",
                model: clean(model),
                amounts: Amounts {
                    requests: number(requests)?,
                    units: number(units)?,
                    money: number(money)?,
                },
            })
        };
        Some(Self { label: clean(label), sums: sums.iter().map(read).collect::<Option<_>>()? })
    }
}

/// The version, the label, and then for each sum its source, sign and model in one word, and its three
/// numbers. Tabs are between them.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION}\t{}", self.label.as_deref().unwrap_or_default())?;
        for Sum { source, is_refund, model, amounts } in &self.sums {
            let sign = if *is_refund { '-' } else { '+' };
            let Amounts { requests, units, money } = amounts;
            let model = model.as_deref().unwrap_or_default();
            write!(f, "\t{:08x}{sign}{model}\t{requests}\t{units}\t{money}", source.0)?;
        }
        Ok(())
    }
}

/// A label or a model's name as it can be stored: short, and without control characters.
pub(crate) fn clean(text: &str) -> Option<Arc<str>> {
    let short = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    (!short.is_empty()).then(|| short.replace(char::is_control, "?").into())
}
