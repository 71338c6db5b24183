//! The Lua script, and the encoding of an operation for it.

use std::sync::LazyLock;

use smallvec::{SmallVec, smallvec};

use crate::algorithm::{Held, Operation, StoreId};
use crate::quota::{Kind, MAX_UNITS};
use crate::store::Entry;

/// The general code is the body of a function, so that a call that does not need it does not pay for
/// defining it.
pub(super) const TEXT: &str = concat!(
    "local function concurrency_code(...)\n",
    include_str!("concurrency.lua"),
    "end\n",
    "local function general_code(...)\n",
    include_str!("counters.lua"),
    "end\n",
    include_str!("main.lua")
);

pub(super) static SHA1: LazyLock<String> =
    LazyLock::new(|| sha1_smol::Sha1::from(TEXT).digest().to_string());

/// The letter of a fixed window that holds money, as in counters.lua.
const MONEY: u8 = b'm';

/// As in counters.lua.
#[derive(Clone, Copy)]
enum Action {
    Check = 1,
    Peek = 2,
    Refuse = 3,
    Spend = 4,
    Refund = 5,
    Reset = 6,
    Renew = 7,
    Revive = 8,
    Credit = 9,
    Raise = 10,
}

pub(super) type Argument = SmallVec<[u8; 72]>;

/// A script that returns 1 if the server's `struct` library has all that the fast path needs.
pub(super) const HAS_STRUCT: &str = "local number, text = struct.unpack('>I7s', \
    struct.pack('>I7c0B', 2 ^ 52 + 1, 'ok', 0)) return number == 2 ^ 52 + 1 and text == 'ok' and 1";

/// Whether the fast path can take the entry, if it is the only one in its job.
pub(super) fn fits_fast_path(entry: &Entry) -> bool {
    let quota = entry.quota();
    matches!(entry.operation, Operation::Check(cost @ 1..256) if cost <= quota.limit)
        && quota.kind == Kind::Sliding
        && quota.limit < 1 << 16
        && quota.period < 1 << 40
}

/// Adds a run of `jobs` fast-path jobs, which all have the cost and the quota of `entry`.
pub(super) fn add_run(head: &mut Argument, jobs: usize, entry: &Entry, is_clock_injected: bool) {
    let quota = entry.quota();
    head.extend([jobs as u8, entry.operation.asked().unwrap_or(0) as u8]);
    head.extend_from_slice(&quota.limit.to_be_bytes()[6..]);
    head.extend_from_slice(&quota.period.to_be_bytes()[3..]);
    // The key's lifetime in milliseconds, as in counters.lua.
    let grace = if is_clock_injected { 3_600_000 } else { 1 };
    head.extend(decimal(quota.period.div_ceil(1000) + grace));
    head.push(0);
}

pub(super) fn decimal(number: u64) -> Argument {
    itoa::Buffer::new().format(number).as_bytes().into()
}

/// Encodes an entry, with all divisions done: an action, the algorithm's letter, and then numbers
/// of 7 bytes. The Lua files name those numbers.
pub(super) fn terms(entry: &Entry) -> Argument {
    let quota = entry.quota();
    let rate = &entry.named.prepared.rate;
    let operation = entry.operation.in_store(StoreId::SHARED);
    let (action, units) = match operation {
        _ if operation.asked().is_some_and(|cost| cost > quota.burst) => (Action::Refuse, 0),
        Operation::Check(cost) => (Action::Check, cost),
        Operation::Peek(cost) | Operation::Explain(cost) => (Action::Peek, cost),
        Operation::Settle { held, cost } if cost >= held.cost => (Action::Spend, cost - held.cost),
        Operation::Settle { held, cost } => (Action::Refund, held.cost - cost),
        Operation::Credit(units) => (Action::Credit, units),
        Operation::Raise(used) => (Action::Raise, used),
        Operation::Reset => (Action::Reset, 0),
        Operation::Renew { revives: false } => (Action::Renew, 0),
        Operation::Renew { revives: true } => (Action::Revive, 0),
    };

    let letter = match quota.kind {
        _ if quota.max_used() > MAX_UNITS => MONEY,
        Kind::Calendar(_) => Kind::Fixed.letter(),
        kind => kind.letter(),
    };
    let mut terms: Argument = smallvec![action as u8, letter];
    let mut put = |numbers: &[u64]| {
        for number in numbers {
            terms.extend_from_slice(&number.to_be_bytes()[1..]);
        }
    };
    match quota.kind {
        Kind::Sliding | Kind::Fixed => {
            put(&[units.min(quota.max_used()), quota.burst, quota.period]);
        }
        Kind::Calendar(_) => put(&[units.min(quota.max_used()), quota.burst, entry.term.lifetime]),
        Kind::Bucket => {
            let span = rate.span(units);
            put(&[span.micros, span.slack, rate.capacity.micros, rate.capacity.slack, rate.ticks]);
        }
        Kind::Concurrency => {
            put(&[units, quota.limit, entry.term.lifetime, entry.term.id]);
            return terms;
        }
    }
    if let (Action::Refund, Operation::Settle { held: Held { cost, mark }, .. }) =
        (action, operation)
    {
        if quota.is_bucket() {
            let span = rate.span(cost);
            put(&[span.micros, span.slack]);
        }
        put(&[mark.time, mark.generation.into()]);
    }
    terms
}
