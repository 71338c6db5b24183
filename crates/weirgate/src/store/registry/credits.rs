//! Credits, and the note of which counters a limiter's usage record has filled.
//!
//! Each credit is a record of its own, named by its limiter and its id. So a repeated id is seen, and no sum
//! is ever stored.

use super::accounts::ACCOUNT;
use super::record::{Content, NEVER};
use super::{Change, Record, RecordKind, Registry, Span, Subject, Swap};
use crate::Key;
use crate::quota::DAY;
use crate::store::StoreError;

/// For how long after its end a credit's id is remembered.
const ID_MEMORY: u64 = 400 * DAY;
pub(super) const COUNTERS: &str = "#counters";

/// What the registry changes in one key's quotas, apart from an override.
#[derive(Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub billing_day: Option<u8>,
    pub units: u64,
    pub money: u64,
}

impl Registry {
    pub(crate) fn extras(&self, limiter: &str, key: &Key) -> Extras {
        let mut extras = Extras::default();
        if !self.cache.accounts.may_have(key) {
            return extras;
        }
        let is_ours = |name: &str| name.strip_prefix(limiter).is_some_and(|it| it.starts_with('#'));
        let digest = u128::from_be_bytes(key.digest());
        self.cache.accounts.visit(digest, |name, span, content| match *content {
            Content::Account(ref terms) if name == ACCOUNT => {
                extras.billing_day = terms.billing_day;
            }
            Content::Credit { amount, is_money }
                if is_ours(name) && span.ends > self.cache.clock.unix_micros() =>
            {
                let sum = if is_money { &mut extras.money } else { &mut extras.units };
                *sum = sum.saturating_add(amount);
            }
            _ => {}
        });
        extras
    }

    /// Stores a credit that lasts for `ttl` microseconds. The result is false if its id has been used.
    pub(crate) async fn add_credit(
        &self,
        limiter: &str,
        key: &Key,
        id: &str,
        (amount, is_money): (u64, bool),
        ttl: Option<u64>,
    ) -> Result<bool, StoreError> {
        let record =
            Record::new(&format!("{limiter}#{id}"), key, Content::Credit { amount, is_money });
        let ends = ttl.unwrap_or(NEVER);
        let span = Span { ends, forgotten: ends.saturating_add(ID_MEMORY) };
        let swap = Swap::put(None, record, span);
        self.backend.write(Change::Swap(RecordKind::Accounts, vec![swap])).await
    }

    /// The counters that are known to have all of the limiter's recorded use. `None` if it has never recorded.
    pub(crate) fn filled_counters(&self, limiter: &str) -> Option<String> {
        match &self.cache.accounts.get(&counters_of(limiter))?.record.content {
            Content::Note(text) => Some(text.to_string()),
            _ => None,
        }
    }

    /// Returns whether this is the limiter's first such note.
    pub(crate) async fn set_filled_counters(
        &self,
        limiter: &str,
        text: &str,
    ) -> Result<bool, StoreError> {
        let plan = || {
            let stored = self.cache.accounts.get(&counters_of(limiter));
            let record = Record::of_subject(counters_of(limiter), "", Content::Note(text.into()));
            Ok((vec![Swap::put(stored.as_ref(), record, Span::FOREVER)], stored.is_none()))
        };
        self.update(RecordKind::Accounts, plan).await
    }
}

fn counters_of(limiter: &str) -> Subject {
    Subject::new(COUNTERS, &Key::from(limiter).join(COUNTERS))
}
