//! Decoding the script's reply into counter states.

use std::ops::Range;

use redis::Value;
use smallvec::{SmallVec, smallvec};

use super::command::Folds;
use super::resp::error_text;
use crate::algorithm::{Operation, StoreId, TIME_BITS, slots};
use crate::store::CounterStates;
use crate::store::remote::{DenyCache, Job, Snapshot, Target};

pub(super) const UNEXPECTED_REPLY: &str = "the reply is not one of our script's";

/// The forms that the script's reply can take.
pub(super) enum ScriptReply<'a> {
    Decided(&'a [Value]),
    /// The call's only job was admitted, and this is the counter's new value.
    Admitted(&'a [u8]),
    /// The call was decided, and then a write failed with this error.
    WriteFailed(String, &'a [Value]),
    /// The script did not run, or not as far as a write.
    Rejected(String),
}

impl<'a> ScriptReply<'a> {
    pub fn of(reply: &'a Value) -> Self {
        match reply {
            Value::Array(parts) => match &parts[..] {
                [Value::BulkString(error), Value::Array(numbers)] => {
                    let error = String::from_utf8_lossy(error);
                    Self::WriteFailed(error.trim_start_matches('-').into(), numbers)
                }
                numbers => Self::Decided(numbers),
            },
            Value::BulkString(value) => Self::Admitted(value),
            Value::ServerError(error) => Self::Rejected(error_text(error)),
            _ => Self::Rejected(UNEXPECTED_REPLY.into()),
        }
    }
}

/// Expands an [`Admitted`](ScriptReply::Admitted) reply into the numbers of a `Decided` one.
pub(super) fn numbers_of(job: &Job, value: &[u8]) -> Option<[Value; 2]> {
    let field = |at: Range<usize>| {
        let bytes = value.get(at).filter(|_| value[0] == b's')?;
        Some(bytes.iter().fold(0, |number, &byte| number << u8::BITS | i64::from(byte)))
    };
    let generation = field(1..3)?;
    let ends = field(3..10)?;
    let used = field(10..15)?;
    let now = ends - job.targets[0].entry.quota().period as i64;
    Some([Value::Int(now), Value::Int(-(used << u16::BITS | generation))])
}

/// Sets the states of the jobs. Returns `None` if the numbers are not the script's.
pub(super) fn decode(
    mut numbers: &[Value],
    folds: &Folds,
    jobs: &mut [Box<Job>],
    deny_cache: Option<&DenyCache>,
) -> Option<()> {
    let now = take_number(&mut numbers)?;
    for fold in folds {
        let last = &jobs[usize::from(*fold.last()?)];
        let mut results: SmallVec<[GroupResult; 1]> = SmallVec::new();
        for group in Target::groups(&last.targets) {
            let repeats = results.first().map_or(fold.len() as u64, |enforced| enforced.admitted);
            let result = GroupResult::take(&mut numbers, group, repeats)?;
            if let Some(deny_cache) = deny_cache {
                result.record(deny_cache, group);
            }
            results.push(result);
        }
        for (repeat, &index) in (1..).zip(fold) {
            let Job { targets, states, .. } = &mut *jobs[usize::from(index)];
            states.0.clear();
            for (result, group) in results.iter().zip(Target::groups(targets)) {
                result.add_states(group, repeat, now, states);
            }
        }
    }
    Some(())
}

/// The result for one group of a fold: the counters that are charged together or not at all.
struct GroupResult {
    repeats: u64,
    /// How many of the repeats were admitted.
    admitted: u64,
    snapshots: SmallVec<[Snapshot; 2]>,
}

impl GroupResult {
    /// Takes the group's numbers from the start of `numbers`.
    fn take(numbers: &mut &[Value], group: &[Target], repeats: u64) -> Option<Self> {
        // The script's fast path replies with one negative number.
        if let (packed @ ..0, [target]) = (integer(numbers.first()?)?, group) {
            numbers.split_off_first();
            let packed = packed.unsigned_abs();
            let snapshot = Snapshot {
                used: packed >> u16::BITS,
                wait: 0,
                reset: target.entry.quota().period,
                steady: 0,
                generation: packed as u16,
            };
            return Some(Self { repeats, admitted: 1, snapshots: smallvec![snapshot] });
        }
        let admitted = take_number(numbers)?.min(repeats);
        let mut snapshots = SmallVec::new();
        for _ in group {
            snapshots.push(Snapshot {
                used: take_number(numbers)?,
                wait: take_number(numbers)?,
                reset: take_number(numbers)?,
                steady: take_number(numbers)?,
                generation: take_number(numbers)? as u16,
            });
        }
        Some(Self { repeats, admitted, snapshots })
    }

    /// Adds the states that the counters had at this `repeat`, counted from 1.
    fn add_states(&self, group: &[Target], repeat: u64, now: u64, states: &mut CounterStates) {
        for (target, snapshot) in group.iter().zip(&self.snapshots) {
            let prepared = &target.entry.named.prepared;
            let state = match target.entry.operation {
                Operation::Check(cost) if repeat <= self.admitted => {
                    let charged_later = (self.admitted - repeat).saturating_mul(cost);
                    snapshot.before(prepared, charged_later).state(prepared, 0)
                }
                Operation::Renew { .. } if snapshot.wait > 0 => {
                    slots::lost(snapshot.state(prepared, 0))
                }
                operation => snapshot.state(prepared, operation.asked().unwrap_or(0)),
            };
            states.0.push((state, prepared.mark(state, now, snapshot.generation, StoreId::SHARED)));
        }
    }

    /// `group` must come from the fold's last job, whose stamps are the newest.
    fn record(&self, deny_cache: &DenyCache, group: &[Target]) {
        let was_refused = self.admitted < self.repeats;
        for (target, &snapshot) in group.iter().zip(&self.snapshots) {
            if let Some(stamp) = target.stamp {
                deny_cache.record(&target.entry, stamp, snapshot, was_refused);
            }
        }
    }
}

fn take_number(numbers: &mut &[Value]) -> Option<u64> {
    let number = integer(numbers.split_off_first()?)?;
    u64::try_from(number).ok().filter(|number| number >> TIME_BITS == 0)
}

/// A server with a later Lua, such as Dragonfly, sends whole numbers as floats or as text.
pub(super) fn integer(value: &Value) -> Option<i64> {
    if let Value::Int(number) = value {
        return Some(*number);
    }
    let number: f64 = redis::from_redis_value_ref(value).ok()?;
    (number.fract() == 0.0).then_some(number as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_are_read_in_any_form() {
        let text = |text: &str| Value::BulkString(text.into());
        for (value, expected) in [
            (Value::Int(-7), Some(-7)),
            (Value::Double(1_798_000_000_123_457.0), Some(1_798_000_000_123_457)),
            (text("1798000000123457.0"), Some(1_798_000_000_123_457)),
            (text("1.798000000123457e+15"), Some(1_798_000_000_123_457)),
            (text("-65537"), Some(-65537)),
            (text("0.5"), None),
            (text("inf"), None),
            (text("OK"), None),
            (Value::Nil, None),
        ] {
            assert_eq!(integer(&value), expected, "{value:?}");
        }
    }
}
