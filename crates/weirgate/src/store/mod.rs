//! Where counters live, and how to bring a store of your own.
//!
//! A [`Store`] gets a [`Batch`] and applies it in one atomic step. It needs to know nothing about
//! the algorithms: it loads a [`Counter`] for each [`Entry`], lets the batch [`decide`], and saves
//! the counters.
//!
//! ```
//! use std::{collections::HashMap, sync::Mutex};
//! use weirgate::store::{Batch, Counter, Reply, Store};
//! use weirgate::{Clock, Limiter, Registry};
//!
//! #[derive(Default)]
//! struct Table(Mutex<HashMap<String, Counter>>, Clock, Registry);
//!
//! impl Store for Table {
//!     fn apply(&self, batch: Batch<'_>) -> Reply {
//!         let mut table = self.0.lock().unwrap();
//!         let ids: Vec<String> = batch.entries().map(|entry| entry.id()).collect();
//!         let mut counters: Vec<_> = ids.iter().map(|id| table.remove(id).unwrap_or_default()).collect();
//!         let states = batch.decide(self.1.now(), &mut counters);
//!         table.extend(ids.into_iter().zip(counters).filter(|(_, c)| c.expires() > self.1.now()));
//!         Reply::ready(Ok(states))
//!     }
//!
//!     fn registry(&self) -> Registry {
//!         self.2.clone()
//!     }
//! }
//!
//! let limiter = Limiter::new("api", "1/1m".parse()?).with_store(Table::default());
//! assert!(limiter.check("alice").wait().is_allowed());
//! assert!(!limiter.check("alice").wait().is_allowed());
//! # Ok::<(), weirgate::Error>(())
//! ```
//!
//! [`decide`]: Batch::decide

mod batch;
mod counter;
#[cfg(feature = "shared-file")]
pub(crate) mod file;
pub(crate) mod memory;
mod named_quota;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod registry;
#[cfg(feature = "remote")]
#[cfg_attr(
    not(all(feature = "postgres", feature = "redis")),
    allow(unused, reason = "each store uses a part")
)]
mod remote;
mod reply;
#[cfg(any(feature = "redis", feature = "postgres", feature = "shared-file"))]
mod timeout;
pub(crate) mod usage;

use std::any::Any;
use std::sync::Arc;

pub(crate) use self::batch::MAX_ENTRIES;
pub use self::batch::{Batch, Entry};
pub use self::counter::Counter;
#[cfg(feature = "shared-file")]
pub use self::file::FileStoreBuilder;
pub use self::memory::MemoryStoreBuilder;
pub(crate) use self::named_quota::{NamedQuota, Salts};
#[cfg(feature = "postgres")]
pub use self::postgres::PostgresStoreBuilder;
#[cfg(feature = "redis")]
pub use self::redis::RedisStoreBuilder;
pub use self::registry::{Account, Ban, Loss, Override, Page, Registry};
pub(crate) use self::registry::{Credit, Extras, Offence, lifetime};
#[doc(hidden)]
pub use self::registry::{Delivery, Export, ExportLine, Outbox};
#[cfg(feature = "remote")]
pub use self::remote::Diagnosis;
pub use self::reply::{CounterStates, Reply, StoreError};
pub(crate) use self::reply::{Failure, INLINE};
#[doc(hidden)]
pub use self::usage::Watched;
pub use self::usage::{Day, Usage, UsageRecord};
use crate::{Clock, Key};

/// Keeps counters, and applies batches to them atomically. See the [module](self) for an example.
pub trait Store: Any + Send + Sync {
    /// Applies the whole batch in one atomic step.
    ///
    /// This must not block. A store that has to wait returns [`Reply::later`], and ends it with an
    /// error when its deadline passes.
    fn apply(&self, batch: Batch<'_>) -> Reply;

    /// Says which charges can share a batch: those whose scopes are equal. The others are made one
    /// batch after another, and rolled back on a refusal.
    ///
    /// By default each store value is one scope, so share a store by putting it in an [`Arc`].
    fn scope(&self, key: &Key) -> Scope {
        _ = key;
        Scope::of(self)
    }

    /// The clock on which paced checks wait, leases are renewed and the calendar is read.
    fn clock(&self) -> Clock {
        Clock::default()
    }

    /// The store's bans and overrides. Every call returns a clone of the same registry.
    ///
    /// A store that wraps another returns that store's registry. Any other keeps a `Registry::default()`,
    /// whose bans and overrides hold in this process only.
    fn registry(&self) -> Registry;
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn apply(&self, batch: Batch<'_>) -> Reply {
        (**self).apply(batch)
    }

    fn scope(&self, key: &Key) -> Scope {
        (**self).scope(key)
    }

    fn clock(&self) -> Clock {
        (**self).clock()
    }

    fn registry(&self) -> Registry {
        (**self).registry()
    }
}

/// A set of counters that can be changed together in one atomic step.
///
/// ```
/// use weirgate::store::Scope;
///
/// let store = weirgate::MemoryStore::new();
/// assert_eq!(Scope::of(&store).part(1), Scope::of(&store).part(1));
/// assert_ne!(Scope::of(&store).part(1), Scope::of(&store).part(2));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scope {
    owner: usize,
    part: u64,
}

impl Scope {
    /// All the counters of `owner`, which is known by its address.
    pub fn of<T: ?Sized>(owner: &T) -> Self {
        Self { owner: std::ptr::from_ref(owner).addr(), part: 0 }
    }

    /// One part of a store that is split, such as a slot of Redis Cluster.
    #[must_use]
    pub fn part(self, part: u64) -> Self {
        Self { part, ..self }
    }
}
