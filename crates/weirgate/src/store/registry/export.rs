//! All that a store holds besides its counters, as lines of text, to back it up or to move it.
//!
//! A line has the kind of record, its field and its value, as they are stored, with tabs between them.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use super::accounts::REMOVED;
use super::credits::COUNTERS;
use super::record::Content;
use super::{Account, PAGE, Record, RecordKind, Registry, Span, Subject, Swap};
use crate::store::StoreError;
use crate::store::usage::Posting;
use crate::{Error, KeyDigest};

/// One record of an export.
#[doc(hidden)]
#[derive(Clone)]
pub struct ExportLine(Item);

#[derive(Clone)]
enum Item {
    Record(RecordKind, Record, Span),
    Usage(Posting),
}

impl ExportLine {
    /// The name and the keys, if this is an account.
    pub fn account(&self) -> Option<Account> {
        let Item::Record(_, record, _) = &self.0 else { return None };
        Account::of(record)
    }
}

impl fmt::Display for ExportLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Item::Record(topic, record, span) => {
                // A name may be any text.
                let Subject { digest, name } = &record.subject;
                let (kind, name) = (topic.name(), hex::encode(name.as_bytes()));
                write!(f, "{kind}\t{digest:032x}:{name}\t{}", record.value(*span))
            }
            Item::Usage(Posting { limiter, day, digest, line, .. }) => {
                write!(
                    f,
                    "usage\t{digest:032x}:{}\t{}\t{line}",
                    hex::encode(limiter.as_bytes()),
                    day.0
                )
            }
        }
    }
}

impl fmt::Debug for ExportLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for ExportLine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let line = Self(read(text).ok_or_else(|| Error::new("this is not a record of an export"))?);
        let is_valid = line.account().map_or(Ok(()), |account| account.validate());
        is_valid.map_err(|cause| Error::new(cause.to_string())).map(|()| line)
    }
}

fn read(text: &str) -> Option<Item> {
    let [kind, field, value] = Vec::from_iter(text.splitn(3, '\t')).try_into().ok()?;
    let Subject { digest, name } = Subject::from_field(field)?;
    let name = String::from_utf8(hex::decode(&*name).ok()?).ok()?;
    if kind == "usage" {
        return Posting::imported(&name, digest, value).map(Item::Usage);
    }
    let topic = RecordKind::ALL.into_iter().find(|topic| topic.name() == kind)?;
    let (record, span) = Record::from_value(Subject { digest, name: name.as_str().into() }, value)?;
    let fits = match record.content {
        Content::Tier(_) | Content::Quotas(_) => topic == RecordKind::Overrides,
        Content::Ban { .. } => topic == RecordKind::Bans,
        Content::Account(_) | Content::Credit(_) => topic == RecordKind::Accounts,
        Content::Note(_) if name == REMOVED => topic == RecordKind::Accounts,
        Content::Note(_) => topic == RecordKind::Events,
        Content::Member { .. } => false,
    };
    let is_exact = |time: u64| time == u64::MAX || time >> 53 == 0;
    (fits && is_exact(span.ends) && is_exact(span.forgotten))
        .then_some(Item::Record(topic, record, span))
}

/// A page of an export.
#[doc(hidden)]
#[derive(Debug)]
pub struct Export {
    pub lines: Vec<ExportLine>,
    /// What to give as `after` for the next page. `None` on the last.
    pub next: Option<String>,
}

impl Registry {
    /// A page has up to 1,000 records of one kind, or some clients' usage in up to a month.
    #[doc(hidden)]
    pub async fn export(&self, after: Option<&str>) -> Result<Export, StoreError> {
        let bad = || StoreError::invalid("`after` must be the `next` of a page");
        let (stage, rest) = after.unwrap_or("0.").split_once('.').ok_or_else(bad)?;
        let stage: usize = stage.parse().map_err(|_| bad())?;
        let Some(&topic) = RecordKind::ALL.get(stage) else {
            let (postings, next) = self.usage().export(rest).await?;
            let lines = postings.into_iter().map(|it| ExportLine(Item::Usage(it))).collect();
            return Ok(Export { lines, next: next.map(|next| format!("{stage}.{next}")) });
        };
        let after = (!rest.is_empty()).then(|| super::read_cursor(rest).ok_or_else(bad));
        let after = after.transpose()?;
        self.sync().await?;
        let (mut lines, mut next) = (Vec::new(), format!("{}.", stage + 1));
        let now = self.cache.clock.unix_micros();
        self.cache.of(topic).walk(after.as_ref(), |slot| {
            let Record { subject, content, .. } = &*slot.record;
            let is_derived =
                matches!(content, Content::Member { .. }) || &*subject.name == COUNTERS;
            if slot.span.forgotten > now && !is_derived {
                lines.push(ExportLine(Item::Record(topic, (*slot.record).clone(), slot.span)));
            }
            if lines.len() == PAGE {
                next = format!("{stage}.{}", hex::encode(subject.field()));
            }
            lines.len() < PAGE
        });
        Ok(Export { lines, next: Some(next) })
    }

    /// Says why these lines cannot be imported, if that is so: a key is in another account here.
    #[doc(hidden)]
    pub async fn check_import(&self, lines: &[ExportLine]) -> Result<(), StoreError> {
        self.sync().await?;
        let mut owners: HashMap<KeyDigest, Account> = HashMap::new();
        for account in lines.iter().filter_map(ExportLine::account) {
            if self.account(&account.key()).is_none() {
                let named = |cause| {
                    StoreError::invalid(format!("the account {:?}: {cause}", account.name()))
                };
                self.cache.swaps_for(&account).map_err(named)?;
            }
            for key in account.keys() {
                if owners.insert(*key, account.clone()).is_some_and(|other| other != account) {
                    return Err(StoreError::invalid(format!("{key} is in two accounts")));
                }
            }
        }
        Ok(())
    }

    /// Stores up to 1,000 lines. A record that the store has already stays as it is, and no usage counts twice.
    /// The result is the number of lines that were left out, since their usage is older than the retention.
    #[doc(hidden)]
    pub async fn import(&self, lines: Vec<ExportLine>) -> Result<usize, StoreError> {
        self.check_import(&lines).await?;
        let mut records = Vec::new();
        let mut postings = Vec::new();
        for ExportLine(item) in lines {
            match item {
                Item::Record(topic, record, span) => records.push((topic, record, span)),
                Item::Usage(posting) => postings.push(posting),
            }
        }
        for topic in RecordKind::ALL {
            let own = Vec::from_iter(records.iter().filter(|record| record.0 == topic));
            // An account brings a record for each of its keys.
            let mut size = 0;
            let is_last = |(_, record, _): &&(_, Record, _)| {
                size += if let Content::Account(terms) = &record.content {
                    terms.keys.len() + 1
                } else {
                    1
                };
                size >= PAGE && std::mem::take(&mut size) > 0
            };
            for chunk in Vec::from_iter(own.split_inclusive(is_last)) {
                self.update(topic, || Ok((self.swaps_to_import(chunk)?, ()))).await?;
            }
        }
        let first_kept = self.usage().first_kept();
        let too_old = postings.iter().filter(|posting| posting.day < first_kept).count();
        self.usage().post(postings).await.map(|()| too_old)
    }

    /// Tells the limiters to fill their counters from the record, which the import has changed.
    #[doc(hidden)]
    pub async fn finish_import(&self) -> Result<(), StoreError> {
        for limiter in self.usage().limiters().await? {
            self.set_filled_counters(&limiter, "").await?;
        }
        Ok(())
    }

    fn swaps_to_import(
        &self,
        records: &[&(RecordKind, Record, Span)],
    ) -> Result<Vec<Swap>, StoreError> {
        let now = self.cache.clock.unix_micros();
        let mut swaps = Vec::new();
        for (topic, record, span) in records {
            if span.forgotten <= now || self.cache.get(*topic, &record.subject).is_some() {
                continue;
            }
            match Account::of(record) {
                Some(account) => swaps.extend(self.cache.swaps_for(&account)?),
                None => swaps.push(Swap::put(None, record.clone(), span.since(now))),
            }
        }
        Ok(swaps)
    }
}
