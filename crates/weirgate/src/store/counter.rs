use std::time::Duration;

use crate::algorithm::StoredCounter;

const VERSION: u8 = 1;

/// The state of one counter, for [stores of your own](super). The default is an unused counter.
///
/// ```
/// use weirgate::store::Counter;
///
/// let saved = Counter::default().to_bytes();
/// assert!(Counter::from_bytes(&saved).is_some_and(|counter| counter.expires().is_zero()));
/// assert!(Counter::from_bytes(b"something else").is_none());
/// ```
#[derive(Clone, Debug, Default)]
pub struct Counter(pub(super) StoredCounter);

impl Counter {
    /// The time, on the clock given to [`decide`](super::Batch::decide), from which this counter
    /// can no longer affect a decision. Delete it then.
    pub fn expires(&self) -> Duration {
        Duration::from_micros(self.0.ends())
    }

    /// Bytes that every later release can read. There are at most 4,121, except that a concurrency
    /// limit takes 9, and 16 more for each slot that is held.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = self.0.to_words();
        let mut bytes = Vec::with_capacity(1 + 8 * words.len());
        bytes.push(VERSION);
        words.iter().for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes
    }

    /// Like [`from_bytes`](Self::from_bytes), and a damaged counter starts again. `store` names its place.
    #[cfg(any(feature = "postgres", feature = "shared-file"))]
    pub(super) fn from_stored(bytes: &[u8], store: &str) -> Self {
        static LOGGED: std::sync::Once = std::sync::Once::new();
        Self::from_bytes(bytes).unwrap_or_else(|| {
            LOGGED.call_once(|| {
                tracing::warn!("some counters in {store} are damaged, and start again as unused");
            });
            Self::default()
        })
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote. `None` for anything else.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (words, []) = bytes.strip_prefix(&[VERSION])?.as_chunks() else { return None };
        let words: Vec<u64> = words.iter().copied().map(u64::from_le_bytes).collect();
        StoredCounter::from_words(&words).map(Self)
    }
}
