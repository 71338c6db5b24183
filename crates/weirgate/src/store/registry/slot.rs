//! A record with its times, and the smaller form in which a book keeps it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::record::{Record, Says, Span, Subject};
use crate::name::Name;

#[derive(Clone)]
pub(crate) struct Slot {
    pub record: Arc<Record>,
    pub span: Span,
    /// Which reading of a shared store it comes from, or [`LOCAL`].
    pub reading: u32,
}

/// The reading of a record that was made in this process.
pub(crate) const LOCAL: u32 = 0;

/// A slot without its digest.
pub(super) struct Packed {
    text: Arc<Text>,
    client: Box<str>,
    pub hint: Option<u32>,
    pub span: Span,
    pub reading: u32,
}

/// Most records have the same as many others. Sharing it saves memory, and a cache miss in each check.
#[derive(PartialEq, Eq, Hash)]
struct Text {
    name: Name,
    says: Says,
}

impl Packed {
    pub fn name(&self) -> &str {
        &self.text.name
    }

    pub fn subject(&self, digest: u128) -> Subject {
        Subject { digest, name: self.text.name.clone() }
    }

    pub fn unpack(&self, digest: u128) -> Slot {
        let record = Record {
            subject: self.subject(digest),
            client: self.client.clone(),
            hint: self.hint,
            says: self.text.says.clone(),
        };
        Slot { record: record.into(), span: self.span, reading: self.reading }
    }
}

/// Each text of a book, with how many slots have it.
#[derive(Default)]
pub(super) struct Texts(Mutex<HashMap<Arc<Text>, usize, ahash::RandomState>>);

impl Texts {
    pub fn pack(&self, Slot { record, span, reading }: Slot) -> Packed {
        let Record { subject, client, hint, says } = Arc::unwrap_or_clone(record);
        let mut texts = self.0.lock();
        let entry = texts.entry(Arc::new(Text { name: subject.name, says }));
        let text = entry.key().clone();
        *entry.or_default() += 1;
        Packed { text, client, hint, span, reading }
    }

    /// For a slot that is dropped.
    pub fn forget(&self, packed: &Packed) {
        let mut texts = self.0.lock();
        match texts.get_mut(&packed.text) {
            Some(slots @ 2..) => *slots -= 1,
            _ => _ = texts.remove(&packed.text),
        }
    }
}
