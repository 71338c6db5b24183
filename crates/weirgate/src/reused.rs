//! A per-thread pool of boxed lists and permits, so that the next check need not allocate.
//!
//! A pooled list is one pointer, which also keeps charges and decisions cheap to move.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// The most spare lists of one type that a thread keeps.
const MAX_SPARES: usize = 64;
/// A list with a larger capacity is freed instead of pooled.
const MAX_CAPACITY: usize = 16;

/// The top of a stack of spare lists.
pub(crate) type Spares<T> = Cell<Option<Box<Stacked<T>>>>;

#[derive(Debug, Default)]
pub(crate) struct Stacked<T> {
    list: T,
    /// While the list is in the pool: the rest of the stack, and its height.
    below: Option<Box<Self>>,
    height: usize,
}

pub(crate) trait Reusable: Default + 'static {
    fn spares() -> &'static LocalKey<Spares<Self>>;

    /// Clears the list, and returns its capacity.
    fn recycle(&mut self) -> usize;
}

/// A list that returns to its thread's pool when dropped. It is `None` only during that drop.
#[derive(Debug)]
pub(crate) struct Reused<T: Reusable>(Option<Box<Stacked<T>>>);

impl<T: Reusable> Default for Reused<T> {
    #[inline(always)]
    fn default() -> Self {
        let spare = T::spares().try_with(|spares| {
            let mut top = spares.take()?;
            spares.set(top.below.take());
            Some(top)
        });
        Self(Some(spare.ok().flatten().unwrap_or_default()))
    }
}

impl<T: Reusable + Clone> Clone for Reused<T> {
    fn clone(&self) -> Self {
        let mut copy = Self::default();
        T::clone_from(&mut copy, self);
        copy
    }
}

impl<T: Reusable> Drop for Reused<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(stacked) = self.0.take() {
            keep(stacked);
        }
    }
}

#[inline(never)]
fn keep<T: Reusable>(mut stacked: Box<Stacked<T>>) {
    if stacked.list.recycle() > MAX_CAPACITY {
        return;
    }
    _ = T::spares().try_with(|spares| {
        stacked.below = spares.take();
        stacked.height = stacked.below.as_ref().map_or(0, |below| below.height + 1);
        spares.set(if stacked.height < MAX_SPARES { Some(stacked) } else { stacked.below });
    });
}

impl<T: Reusable> Deref for Reused<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.0.as_ref().expect("only `drop` takes the list").list
    }
}

impl<T: Reusable> DerefMut for Reused<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.as_mut().expect("only `drop` takes the list").list
    }
}
