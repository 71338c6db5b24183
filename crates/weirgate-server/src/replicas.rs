//! A value that every request holds, and that is seldom replaced.
//!
//! With one `Arc`, all workers would write to its count. So each has an `Arc` of its own around that.

use std::ops::Deref;
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

pub struct Replicas<T> {
    current: ArcSwap<T>,
    replicas: Mutex<Vec<Arc<ArcSwap<Held<T>>>>>,
}

pub struct Replica<T>(Arc<ArcSwap<Held<T>>>);

/// It is aligned so that two workers' counts never share a line of the cache.
#[repr(align(128))]
pub struct Held<T>(Arc<T>);

impl<T> Replicas<T> {
    pub fn new(value: T) -> Self {
        Self { current: ArcSwap::from_pointee(value), replicas: Mutex::default() }
    }

    pub fn get(&self) -> Arc<T> {
        self.current.load_full()
    }

    pub fn add(&self) -> Replica<T> {
        let mut replicas = self.replicas.lock();
        Replica(replicas.push_mut(ArcSwap::from_pointee(Held(self.get())).into()).clone())
    }

    /// Returns the value before.
    pub fn replace(&self, value: T) -> Arc<T> {
        let replicas = self.replicas.lock();
        let value = Arc::new(value);
        for replica in replicas.iter() {
            replica.store(Arc::new(Held(value.clone())));
        }
        self.current.swap(value)
    }
}

impl<T> Replica<T> {
    pub fn get(&self) -> Arc<Held<T>> {
        self.0.load_full()
    }
}

impl<T> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}
