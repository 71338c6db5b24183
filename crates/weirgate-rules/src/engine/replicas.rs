//! A value that every request holds, and that is seldom replaced.
//!
//! With a single `Arc`, all workers would contend on its reference count. So each worker wraps it in an
//! `Arc` of its own.

use std::sync::Arc;

use arc_swap::ArcSwap;
use crossbeam_utils::CachePadded;
use parking_lot::Mutex;

pub struct Replicas<T> {
    current: ArcSwap<T>,
    replicas: Mutex<Vec<Arc<ArcSwap<Padded<T>>>>>,
}

pub struct Replica<T>(Arc<ArcSwap<Padded<T>>>);

/// Padded so that two workers' reference counts never share a cache line.
pub type Padded<T> = CachePadded<Arc<T>>;

impl<T> Replicas<T> {
    pub fn new(value: T) -> Self {
        Self { current: ArcSwap::from_pointee(value), replicas: Mutex::default() }
    }

    pub fn get(&self) -> Arc<T> {
        self.current.load_full()
    }

    pub fn add(&self) -> Replica<T> {
        let mut replicas = self.replicas.lock();
        Replica(replicas.push_mut(ArcSwap::from_pointee(Padded::new(self.get())).into()).clone())
    }

    /// Returns the previous value.
    pub fn replace(&self, value: T) -> Arc<T> {
        let replicas = self.replicas.lock();
        let value = Arc::new(value);
        for replica in replicas.iter() {
            replica.store(Arc::new(Padded::new(value.clone())));
        }
        self.current.swap(value)
    }
}

impl<T> Replica<T> {
    pub fn get(&self) -> Arc<Padded<T>> {
        self.0.load_full()
    }
}
