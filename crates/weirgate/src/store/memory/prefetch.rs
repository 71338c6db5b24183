//! Prefetches a counter's table slot before its shard is locked.
//!
//! The lock, the table's control byte and the slot are each a likely cache miss, and each is found
//! through the one before. Prefetching overlaps the three misses; docs/performance.md has the gain.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashTable;

use super::shard::Slot;

/// The address of one shard's hash table, with the logarithm of its size in the low bits.
///
/// This relies on hashbrown's layout: slots below the address, and control bytes above it. It is
/// only a hint, so if it is wrong or out of date, checks are just slower.
#[derive(Default)]
pub(super) struct TableAddress(AtomicUsize);

const SIZE_BITS: usize = align_of::<Slot>() - 1;

impl TableAddress {
    /// Call this after the table has been reallocated. It does nothing for an empty table.
    pub fn update(&self, slots: &HashTable<Slot>) {
        let Some((at, slot)) =
            slots.iter_buckets().find_map(|at| Some((at, slots.get_bucket(at)?)))
        else {
            return;
        };
        let middle = std::ptr::from_ref(slot).addr() + (at + 1) * size_of::<Slot>();
        self.0.store(middle | slots.num_buckets().ilog2() as usize & SIZE_BITS, Relaxed);
    }

    #[inline(always)]
    pub fn prefetch<T>(&self, lock: &T, hash: u64) {
        prefetch(std::ptr::from_ref(lock).addr());
        let packed = self.0.load(Relaxed);
        let middle = packed & !SIZE_BITS;
        let buckets = 1 << (packed & SIZE_BITS);
        let home = hash as usize & (buckets - 1);
        prefetch(middle.wrapping_add(home));
        let slot = middle.wrapping_sub((home + 1) * size_of::<Slot>());
        prefetch(slot);
        // If its own slot was taken, the counter is most likely in the next cache line.
        prefetch(slot.wrapping_sub(2 * size_of::<Slot>()));
    }
}

#[inline(always)]
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
fn prefetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction. It reads and writes nothing that a program
    // can see, and does not fault, whatever the address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_: usize) {}
