//! The settings that all parts of one store share.

use std::borrow::Cow;
use std::hash::Hasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use siphasher::sip::SipHasher13;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::error::DbError;
use super::url::Url;
use crate::Clock;
use crate::store::remote::{DenyCache, step_timeout};

pub(super) const THREAD_NAME: &str = "weirgate-postgres";
/// An index takes keys of up to 2,700 bytes.
const MAX_NAME_BYTES: usize = 1000;

pub(super) struct Config {
    pub url: Url,
    pub tls: MakeRustlsConnect,
    pub schema: String,
    pub creates_tables: bool,
    /// How long the database may take over each reply to a check.
    pub timeout: Duration,
    pub clock: Clock,
    pub deny_cache: Option<Arc<DenyCache>>,
    /// Each transaction of checks takes this lock, and a new connection waits for it. A commit can hang where no
    /// timeout ends it, as when a standby is away, and each new connection would otherwise add another.
    pub own_lock: i64,
    /// The last refusal of a connection that only the operator can mend, and when it came.
    pub refusal: Mutex<Option<(Instant, DbError)>>,
}

impl Config {
    /// The timeout of the work that no check waits for.
    pub fn long_timeout(&self) -> Duration {
        2 * step_timeout(self.timeout)
    }

    /// Puts this store's schema into `sql`, which is written for the default one.
    pub fn in_schema(&self, sql: &str) -> String {
        sql.replace("weirgate.", &format!("{}.", quote(&self.schema)))
    }

    /// The advisory lock for `name`, which is the same in every process and release.
    pub fn lock(&self, name: &[u8]) -> i64 {
        let mut hasher = SipHasher13::new();
        [self.schema.as_bytes(), b"\0", name].into_iter().for_each(|part| hasher.write(part));
        hasher.finish().cast_signed()
    }

    /// `time` of the database, unless a clock has been injected.
    pub fn time(&self, time: u64) -> u64 {
        if self.clock.is_manual() { self.clock.micros() } else { time }
    }
}

/// `name` as an SQL identifier.
pub(super) fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A limiter's name as it is stored. The digest stands for a name that no index or text column would take,
/// since one such row would fail the whole transaction.
pub(super) fn stored_name(name: &str) -> Cow<'_, str> {
    match name.len() > MAX_NAME_BYTES || name.contains('\0') {
        true => hex::encode(Sha256::digest(name)).into(),
        false => name.into(),
    }
}
