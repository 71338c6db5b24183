//! Accounts. Each is one record, and has one more for each of its keys, by which a request finds it.

use std::sync::Arc;

use super::record::{Content, Terms};
use super::stored::{history_text, read_history};
use super::{Page, Record, RecordKind, Registry, RegistryCache, Slot, Span, Subject, Swap};
use crate::store::StoreError;
use crate::store::usage::OTHERS;
use crate::{Day, Key, KeyDigest, Pending};

pub(super) const ACCOUNT: &str = "#account";
const MEMBER: &str = "#key";
/// Under a member's own digest. Usage that is still charged to that digest goes to the account.
const FORWARD: &str = "#forward";
/// What a removed account leaves, so that its months can still be invoiced: its billing days.
pub(super) const REMOVED: &str = "#removed";
const MAX_HISTORY: usize = 24;
const MAX_KEYS: usize = 1000;
const MAX_NAME_BYTES: usize = 200;

/// A name for one or more API keys. Charge the account in place of its keys, and they count as one client,
/// whose use outlives each key.
///
/// ```
/// use weirgate::{KeyDigest, Limiter};
///
/// let api = Limiter::new("api", "100/month".parse()?);
/// let registry = api.registry();
/// let keys = ["sk-1", "sk-2"].map(KeyDigest::of);
/// registry.update_account("acme", move |it| it.with_keys(keys).with_billing_day(17)).wait()?;
///
/// for key in ["sk-1", "sk-2"] {
///     let account = registry.find_account(key).ok_or("unknown key")?;
///     assert!(api.check(&account).wait().is_allowed());
/// }
/// let decision = api.peek(weirgate::Key::from_account("acme")).wait();
/// assert_eq!(decision.quotas()[0].quota().to_string(), "100/month from 17");
/// assert_eq!(decision.remaining(), 98);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Account {
    digest: u128,
    terms: Arc<Terms>,
}

impl Account {
    fn new(name: &str) -> Self {
        let digest = u128::from_be_bytes(Key::from_account(name).digest());
        Self { digest, terms: Terms { name: name.into(), ..Terms::default() }.into() }
    }

    pub(super) fn of(record: &Record) -> Option<Self> {
        let Content::Account(terms) = &record.content else { return None };
        Some(Self { digest: record.subject.digest, terms: terms.clone() })
    }

    /// Replaces the account's keys.
    #[must_use]
    pub fn with_keys(mut self, keys: impl IntoIterator<Item = KeyDigest>) -> Self {
        let mut seen = std::collections::HashSet::new();
        Arc::make_mut(&mut self.terms).keys =
            keys.into_iter().filter(|it| seen.insert(*it)).collect();
        self
    }

    /// Names the account's tier. It is for you to give its charges that tier's [plan](crate::Charge::plan).
    #[must_use]
    pub fn with_tier(mut self, tier: Option<&str>) -> Self {
        Arc::make_mut(&mut self.terms).tier = tier.filter(|it| !it.is_empty()).map(Box::from);
        self
    }

    /// Starts the months of all the account's quotas on this day, from 1 to 31.
    #[must_use]
    pub fn with_billing_day(mut self, day: impl Into<Option<u8>>) -> Self {
        Arc::make_mut(&mut self.terms).billing_day = day.into();
        self
    }

    /// The account's name.
    pub fn name(&self) -> &str {
        &self.terms.name
    }

    /// The key under which the account is counted.
    pub fn key(&self) -> Key {
        Key::from_account_digest(self.digest.to_be_bytes())
    }

    /// The account's API keys.
    pub fn keys(&self) -> &[KeyDigest] {
        &self.terms.keys
    }

    /// The name of the account's tier.
    pub fn tier(&self) -> Option<&str> {
        self.terms.tier.as_deref()
    }

    /// The day on which the account's months start, unless its quotas say that themselves.
    pub fn billing_day(&self) -> Option<u8> {
        self.terms.billing_day
    }

    /// Notes the billing day, if it is new.
    fn with_history(mut self, mut history: Vec<(Day, Option<u8>)>, today: Day) -> Self {
        if history.last().is_none_or(|last| last.1 != self.billing_day()) {
            history.retain(|entry| entry.0 < today);
            history.push((today, self.billing_day()));
        }
        history.drain(..history.len().saturating_sub(MAX_HISTORY));
        Arc::make_mut(&mut self.terms).history = history;
        self
    }

    fn subject(&self) -> Subject {
        Subject { digest: self.digest, name: ACCOUNT.into() }
    }

    pub(super) fn validate(&self) -> Result<(), StoreError> {
        let is_name = |text: &str| {
            (1..=MAX_NAME_BYTES).contains(&text.len())
                && text.trim() == text
                && !text.contains(char::is_control)
        };
        let form = "1 to 200 bytes, with no control character, and no space at either end";
        Err(StoreError::invalid(if !is_name(self.name()) {
            format!("name must be {form}")
        } else if self.name() == OTHERS {
            format!("name must not be {OTHERS}, which stands for the clients past the record's cap")
        } else if !self.tier().is_none_or(is_name) {
            format!("tier must be {form}")
        } else if self.billing_day().is_some_and(|day| !(1..=31).contains(&day)) {
            "billing_day must be from 1 to 31".into()
        } else if self.keys().len() > MAX_KEYS {
            format!("keys takes at most {MAX_KEYS} keys")
        } else if Self::new(self.name()).digest != self.digest {
            "the id is not that of the name".into()
        } else {
            return Ok(());
        }))
    }
}

impl From<&Account> for Key {
    fn from(account: &Account) -> Self {
        account.key()
    }
}

fn member(key: &KeyDigest) -> Subject {
    Subject { digest: key.short(), name: MEMBER.into() }
}

fn forward(own: u128) -> Subject {
    Subject { digest: own, name: FORWARD.into() }
}

impl RegistryCache {
    /// The account that the key with this digest has joined.
    pub(crate) fn forwarded(&self, digest: u128) -> Option<u128> {
        match self.accounts.get(&forward(digest))?.record.content {
            Content::Member { account, .. } => Some(account),
            _ => None,
        }
    }

    fn history(&self, digest: u128) -> Vec<(Day, Option<u8>)> {
        let mut history = None;
        self.accounts.visit(digest, |name, _, content| match content {
            Content::Account(terms) => history = Some(terms.history.clone()),
            Content::Note(text) if name == REMOVED && history.is_none() => {
                history = read_history(text);
            }
            _ => {}
        });
        history.unwrap_or_default()
    }

    pub(crate) fn account(&self, digest: u128) -> Option<Account> {
        let mut found = None;
        self.accounts.visit(digest, |_, _, content| {
            if let Content::Account(terms) = content {
                found = Some(Account { digest, terms: terms.clone() });
            }
        });
        found
    }

    /// Whether the operator has named this key, in an account, an override or a credit.
    pub(crate) fn knows(&self, digest: u128) -> bool {
        let mut is_known = false;
        self.accounts.visit(digest, |_, _, _| is_known = true);
        self.overrides.visit(digest, |_, _, _| is_known = true);
        is_known
    }

    /// The swaps that store `new` in place of the account of that name.
    pub(super) fn swaps_for(&self, new: &Account) -> Result<Vec<Swap>, StoreError> {
        new.validate()?;
        let mut swaps = self.removals(new, |key| !new.keys().contains(key));
        for (at, key) in new.keys().iter().enumerate() {
            match self.accounts.get(&member(key)).map(|slot| slot.record.content.clone()) {
                Some(Content::Member { account, .. }) if account == new.digest => {}
                Some(Content::Member { account, .. }) => {
                    let name = self
                        .account(account)
                        .map(|other| other.name().to_owned())
                        .unwrap_or_default();
                    return Err(StoreError::invalid(format!(
                        "keys[{at}] is in the account {name:?}; take it out of that one first"
                    )));
                }
                _ => {
                    let content = Content::Member { account: new.digest, own: None };
                    swaps.push(Swap::put(
                        None,
                        Record::of_subject(member(key), "", content),
                        Span::FOREVER,
                    ));
                }
            }
        }
        let record =
            Record::of_subject(new.subject(), new.name(), Content::Account(new.terms.clone()));
        // The account comes first, so that no request finds a key without it.
        swaps.insert(
            0,
            Swap::put(self.accounts.get(&new.subject()).as_ref(), record, Span::FOREVER),
        );
        Ok(swaps)
    }

    /// The swaps that remove those of the stored account's keys that are `unwanted`.
    fn removals(&self, account: &Account, unwanted: impl Fn(&KeyDigest) -> bool) -> Vec<Swap> {
        let stored = self.account(account.digest);
        let keys = stored.iter().flat_map(Account::keys).filter(|key| unwanted(key));
        let mut swaps = Vec::new();
        for slot in keys.filter_map(|key| self.accounts.get(&member(key))) {
            if let Content::Member { own: Some(own), .. } = slot.record.content {
                swaps.extend(self.accounts.get(&forward(own)).iter().map(Swap::remove));
            }
            swaps.push(Swap::remove(&slot));
        }
        swaps
    }
}

impl Registry {
    /// Creates the account of this name, or changes it. `change` gets the account as it is, and runs again if
    /// another process changes it meanwhile. The result is the stored account.
    ///
    /// It is an error if a key is in another account. A key that has been used by itself brings that use
    /// along with [`Limiter::move_usage`](crate::Limiter::move_usage).
    pub fn update_account(
        &self,
        name: &str,
        change: impl Fn(Account) -> Account + Send + Sync + 'static,
    ) -> Pending<Result<Account, StoreError>> {
        let (this, blank) = (self.clone(), Account::new(name));
        Pending::started(async move {
            let plan = || {
                let new = change(this.cache.account(blank.digest).unwrap_or_else(|| blank.clone()));
                let today = Day::at(this.cache.clock.unix_micros(), None);
                let new = new.with_history(this.cache.history(blank.digest), today);
                Ok((this.cache.swaps_for(&new)?, new))
            };
            this.update(RecordKind::Accounts, plan).await
        })
    }

    /// Removes an account, and says whether there was one. Its usage stays in the record, and its keys are
    /// strangers again.
    pub fn remove_account(&self, name: &str) -> Pending<Result<bool, StoreError>> {
        let (this, account) = (self.clone(), Account::new(name));
        Pending::started(async move {
            let plan = || {
                let stored = this.cache.accounts.get(&account.subject());
                let mut swaps = this.cache.removals(&account, |_| true);
                if let Some(stored) = &stored {
                    let subject = Subject { digest: account.digest, name: REMOVED.into() };
                    let history =
                        Content::Note(history_text(&this.cache.history(account.digest)).into());
                    let (earlier, note) = (
                        this.cache.accounts.get(&subject),
                        Record::of_subject(subject, "", history),
                    );
                    swaps.extend([
                        Swap::put(earlier.as_ref(), note, Span::FOREVER),
                        Swap::remove(stored),
                    ]);
                }
                Ok((swaps, stored.is_some()))
            };
            this.update(RecordKind::Accounts, plan).await
        })
    }

    /// The account that has this API key. It takes no round trip.
    pub fn find_account(&self, key: impl AsRef<[u8]>) -> Option<Account> {
        self.has_accounts().then(|| self.find_member(&KeyDigest::of(key)))?.map(|found| found.0)
    }

    /// The account that is counted under this key, such as [`Key::from_account`] gives.
    pub fn account(&self, key: &Key) -> Option<Account> {
        self.has_accounts().then(|| self.cache.account(u128::from_be_bytes(key.digest())))?
    }

    /// A page of the accounts, as with [`overrides`](Self::overrides).
    pub fn accounts(&self, after: Option<&str>) -> Pending<Result<Page<Account>, StoreError>> {
        let listed = self
            .list(RecordKind::Accounts, Some(ACCOUNT), after, |slot, _| Account::of(&slot.record));
        listed.map(|page| {
            page.map(|Page { items, next }| Page {
                items: items.into_iter().flatten().collect(),
                next,
            })
        })
    }

    /// The billing days that an account has had, each with its first date. A removed account keeps them.
    #[doc(hidden)]
    pub fn billing_days(&self, account: &Key) -> Vec<(Day, Option<u8>)> {
        self.cache.history(u128::from_be_bytes(account.digest()))
    }

    /// How many records of accounts, their keys and credits this process knows.
    #[doc(hidden)]
    #[inline]
    pub fn account_record_count(&self) -> usize {
        self.cache.accounts.len()
    }

    /// If this is false, there is no account.
    #[doc(hidden)]
    #[inline]
    pub fn has_accounts(&self) -> bool {
        self.cache.accounts.len() > 0
    }

    /// The account of an API key, and whether that key has yet to be [admitted](Self::admit_key).
    #[doc(hidden)]
    pub fn find_member(&self, key: &KeyDigest) -> Option<(Account, bool)> {
        let mut found = None;
        self.cache.accounts.visit(key.short(), |name, _, content| {
            if let (Content::Member { account, own }, MEMBER) = (content, name) {
                found = Some((*account, own.is_none()));
            }
        });
        let (account, is_new) = found?;
        Some((self.cache.account(account)?, is_new))
    }

    /// Ends a key's time as a new one. The result is true for one caller, who then moves the key's use.
    #[doc(hidden)]
    pub async fn admit_key(&self, key: &KeyDigest, own: &Key) -> Result<bool, StoreError> {
        let plan = || {
            let stored = self.cache.accounts.get(&member(key));
            let Some(Content::Member { account, own: None }) =
                stored.as_ref().map(|it| &it.record.content)
            else {
                return Ok((Vec::new(), false));
            };
            let digest = u128::from_be_bytes(own.digest());
            let put = |subject: Subject| {
                let before = self.cache.accounts.get(&subject);
                let content = Content::Member { account: *account, own: Some(digest) };
                Swap::put(before.as_ref(), Record::of_subject(subject, "", content), Span::FOREVER)
            };
            let mut swaps = vec![put(member(key))];
            // An address's own key may stand for its neighbours too.
            swaps.extend(own.readable().is_none().then(|| put(forward(digest))));
            Ok((swaps, true))
        };
        self.update(RecordKind::Accounts, plan).await
    }

    /// Whether the key has an override, a ban or credits.
    #[doc(hidden)]
    pub fn has_records(&self, key: &Key) -> bool {
        let digest = u128::from_be_bytes(key.digest());
        self.cache.knows(digest) || !self.cache.bans.all_of(digest).is_empty()
    }

    /// Gives the overrides, bans and credits of `from` to `to`, except where that has its own.
    #[doc(hidden)]
    pub async fn move_records(&self, from: &Key, to: &Key) -> Result<(), StoreError> {
        for topic in [RecordKind::Overrides, RecordKind::Bans, RecordKind::Accounts] {
            let stored = || self.cache.of(topic).all_of(u128::from_be_bytes(from.digest()));
            let plan = || {
                let now = self.cache.clock.unix_micros();
                let moves = |slot: &Slot| {
                    let Record { subject, content, .. } = &*slot.record;
                    let record = Record::new(&subject.name, to, content.clone());
                    let is_free = self.cache.get(topic, &record.subject).is_none();
                    (is_free && slot.span.forgotten > now && *subject.name != *FORWARD).then(|| {
                        [Swap::put(None, record, slot.span.since(now)), Swap::remove(slot)]
                    })
                };
                Ok((stored().iter().filter_map(moves).flatten().collect(), ()))
            };
            if !stored().is_empty() {
                self.update(topic, plan).await?;
            }
        }
        Ok(())
    }
}
