//! A per-thread pool of boxed lists and permits, so that the next check need not allocate.
//!
//! A pooled list is one pointer, which also keeps charges and decisions cheap to move.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// The most spare lists of one type that a thread keeps.
const MAX_SPARES: usize = 64;
/// A list with a larger capacity is freed instead of pooled.
const MAX_CAPACITY: usize = 16;

pub(crate) type Spares<T> = RefCell<Vec<Box<T>>>;

pub(crate) trait Reusable: Default + 'static {
    fn spares() -> &'static LocalKey<Spares<Self>>;

    /// Clears the list, and returns its capacity.
    fn recycle(&mut self) -> usize;
}

/// A list that returns to its thread's pool when dropped. It is `None` only during that drop.
///
/// `ManuallyDrop` leaves the drop so small that it is inlined, and a decision then stays in registers.
#[derive(Debug)]
pub(crate) struct Reused<T: Reusable>(ManuallyDrop<Option<Box<T>>>);

impl<T: Reusable> Default for Reused<T> {
    #[inline(always)]
    fn default() -> Self {
        let spare = T::spares().try_with(|spares| spares.borrow_mut().pop());
        Self(ManuallyDrop::new(Some(spare.ok().flatten().unwrap_or_else(allocate))))
    }
}

#[cold]
fn allocate<T: Default>() -> Box<T> {
    Box::default()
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
        keep(self.0.take());
    }
}

#[inline(never)]
fn keep<T: Reusable>(list: Option<Box<T>>) {
    let Some(mut list) = list else { return };
    if list.recycle() > MAX_CAPACITY {
        return;
    }
    _ = T::spares().try_with(|spares| {
        let mut spares = spares.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(list);
        }
    });
}

impl<T: Reusable> Deref for Reused<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        self.0.as_deref().expect("only `drop` takes the list")
    }
}

impl<T: Reusable> DerefMut for Reused<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_deref_mut().expect("only `drop` takes the list")
    }
}
