//! Credits, and the note of which counters a limiter's usage record has filled.
//!
//! Each credit is a record of its own, named by its limiter and its id. So a repeated id is seen, and no sum
//! is ever stored.

use smallvec::SmallVec;

use super::accounts::ACCOUNT;
use super::record::{Content, Credit, NEVER};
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
    /// One sum for each measure and period.
    pub credits: SmallVec<[Credit; 2]>,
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
            Content::Credit(credit)
                if is_ours(name) && span.ends > self.cache.clock.unix_micros() =>
            {
                let is_alike =
                    |it: &&mut Credit| (it.is_money, it.period) == (credit.is_money, credit.period);
                match extras.credits.iter_mut().find(is_alike) {
                    Some(sum) => sum.amount = sum.amount.saturating_add(credit.amount),
                    None => extras.credits.push(credit),
                }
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
        credit: Credit,
        ttl: Option<u64>,
    ) -> Result<bool, StoreError> {
        let record = Record::new(&format!("{limiter}#{id}"), key, Content::Credit(credit));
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
