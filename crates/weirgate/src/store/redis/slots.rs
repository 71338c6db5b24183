//! Cluster's slots. A key's name has a tag in braces, and that alone chooses its slot.

use std::ops::RangeInclusive;

pub(super) const SLOTS: u16 = 16384;

pub(super) type Slots = RangeInclusive<u16>;

pub(super) const ALL: Slots = 0..=SLOTS - 1;

pub(super) fn slot_of(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS
}

/// A random tag in one of the slots, which no client has.
pub(super) fn unused_tag(slots: &Slots) -> String {
    let mut tags = std::iter::repeat_with(|| format!("{:x}", fastrand::u64(..)));
    tags.find(|tag| slots.is_empty() || slots.contains(&slot_of(tag.as_bytes())))
        .unwrap_or_default()
}
