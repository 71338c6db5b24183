//! A record with its times, and the smaller form in which the cache keeps it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::record::{Content, Record, Span, Subject};
use crate::name::Name;

#[derive(Clone)]
pub(crate) struct Slot {
    pub record: Arc<Record>,
    pub span: Span,
    pub origin: Origin,
}

/// When a shared store was last seen to have a record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The store's version of the change that made the record.
    pub version: u64,
    /// Which full read of the store has found it.
    pub scan: u32,
}

/// The origin of a record that was made in this process.
pub(crate) const LOCAL: Origin = Origin { version: 0, scan: 0 };

/// A slot without its digest.
pub(super) struct Packed {
    text: Arc<Text>,
    client: Box<str>,
    pub hint: Option<u32>,
    pub span: Span,
    pub origin: Origin,
}

/// The part of a record that many records share. Sharing saves memory, and a cache miss in each
/// check.
#[derive(PartialEq, Eq, Hash)]
struct Text {
    name: Name,
    content: Content,
}

impl Packed {
    pub fn name(&self) -> &str {
        &self.text.name
    }

    pub fn content(&self) -> &Content {
        &self.text.content
    }

    pub fn subject(&self, digest: u128) -> Subject {
        Subject { digest, name: self.text.name.clone() }
    }

    pub fn unpack(&self, digest: u128) -> Slot {
        let record = Record {
            subject: self.subject(digest),
            client: self.client.clone(),
            hint: self.hint,
            content: self.text.content.clone(),
        };
        Slot { record: record.into(), span: self.span, origin: self.origin }
    }
}

/// Interns the texts of one cache, with a reference count for each.
#[derive(Default)]
pub(super) struct Texts(Mutex<HashMap<Arc<Text>, usize, ahash::RandomState>>);

impl Texts {
    pub fn pack(&self, Slot { record, span, origin }: Slot) -> Packed {
        let Record { subject, client, hint, content } = Arc::unwrap_or_clone(record);
        let mut texts = self.0.lock();
        let entry = texts.entry(Arc::new(Text { name: subject.name, content }));
        let text = entry.key().clone();
        *entry.or_default() += 1;
        Packed { text, client, hint, span, origin }
    }

    /// Releases the text of a slot that is dropped.
    pub fn forget(&self, packed: &Packed) {
        let mut texts = self.0.lock();
        match texts.get_mut(&packed.text) {
            Some(slots @ 2..) => *slots -= 1,
            _ => _ = texts.remove(&packed.text),
        }
    }
}
