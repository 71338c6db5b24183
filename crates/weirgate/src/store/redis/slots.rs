//! Cluster's hash slots. A key's name has a tag in braces, which alone chooses the slot.

use crate::store::remote::Slots;

pub(super) const SLOTS: u16 = 16384;

pub(super) fn slot_of(tag: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(tag) % SLOTS
}

/// The slot of a key whose name has a tag.
pub(super) fn slot_of_key(name: &str) -> u16 {
    let tag = name.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    slot_of(tag.map_or(name, |(tag, _)| tag).as_bytes())
}

/// A random tag in one of `slots`, so that no client's counter has it.
pub(super) fn unused_tag(slots: &Slots) -> String {
    let mut tags = std::iter::repeat_with(|| format!("{:x}", fastrand::u64(..)));
    tags.find(|tag| slots.is_empty() || slots.contains(&slot_of(tag.as_bytes())))
        .unwrap_or_default()
}
