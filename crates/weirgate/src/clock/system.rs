//! The processor's counter, which is quicker to read than the operating system's clock.
//!
//! The counter can jump back, as after a suspend. So it is compared with the operating system's
//! clock whenever it leaves a short stretch around the last comparison. Once it has fallen behind,
//! it is never believed again: patching it up would let time race on cores whose counters disagree.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::micros::micros;

/// How far the counter is believed on either side of a comparison, in microseconds. A smaller jump
/// holds the time still for at most twice as long.
const LEEWAY: u64 = 100_000;
/// The counter may also run slow by one part in so many.
const DRIFT: u64 = 100;
const SCALE_BITS: u32 = 56;
/// A stretch that the counter never reaches.
const NOWHERE: u64 = 1 << 63;

#[derive(Debug)]
pub(super) struct SystemClock {
    counter: quanta::Clock,
    origin: u64,
    /// Microseconds per tick, times 2^[`SCALE_BITS`].
    scale: u64,
    /// The start of the stretch in which the counter is believed.
    believed_from: AtomicU64,
    /// What to add to our time to get Unix time, as of the last comparison.
    unix_offset: AtomicU64,
    compared: Mutex<Comparison>,
    /// The last comparison before the counter fell behind, once it has.
    last_good: OnceLock<Comparison>,
}

/// One moment, on our clock and on the operating system's.
#[derive(Clone, Copy, Debug)]
struct Comparison {
    ours: u64,
    theirs: Instant,
}

impl SystemClock {
    pub fn new(counter: quanta::Clock) -> Self {
        const SAMPLE_BITS: u32 = 46;
        let nanos = counter.delta_as_nanos(0, 1 << SAMPLE_BITS);
        let scale = (u128::from(nanos) << (SCALE_BITS - SAMPLE_BITS)) / 1000;
        // A counter that jumps to before the origin reads 0, which must not be believed.
        let head_start = (u128::from(2 * LEEWAY) << SCALE_BITS) / scale.max(1);
        let clock = Self {
            origin: counter.raw().saturating_sub(head_start as u64),
            counter,
            scale: scale as u64,
            believed_from: AtomicU64::new(0),
            unix_offset: AtomicU64::new(0),
            compared: Mutex::new(Comparison { ours: 0, theirs: Instant::now() }),
            last_good: OnceLock::new(),
        };
        clock.compare();
        clock
    }

    #[inline(always)]
    pub fn micros(&self) -> u64 {
        let time = self.read_counter();
        let is_believed = time.wrapping_sub(self.believed_from.load(Relaxed)) < 2 * LEEWAY;
        if is_believed { time } else { self.compare() }
    }

    /// The Unix time of a `time` that has just been read.
    #[inline(always)]
    pub fn to_unix(&self, time: u64) -> u64 {
        time.wrapping_add(self.unix_offset.load(Relaxed))
    }

    /// Returns `time`. The wall clock may be set, or drift from ours.
    fn follow_wall_clock(&self, time: u64) -> u64 {
        let unix = micros(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        self.unix_offset.store(unix.wrapping_sub(time), Relaxed);
        time
    }

    #[inline(always)]
    fn read_counter(&self) -> u64 {
        let ticks = self.counter.raw().saturating_sub(self.origin);
        ((u128::from(ticks) * u128::from(self.scale)) >> SCALE_BITS) as u64
    }

    #[cold]
    fn compare(&self) -> u64 {
        let carry_on =
            |from: &Comparison| self.follow_wall_clock(from.ours + micros(from.theirs.elapsed()));
        if let Some(last_good) = self.last_good.get() {
            return carry_on(last_good);
        }
        let mut compared = self.compared.lock();
        // In this order, a thread that is held up in between never makes the counter look slow.
        let passed = micros(compared.theirs.elapsed());
        let time = self.read_counter();
        let has_fallen_behind = time + LEEWAY + passed / DRIFT < compared.ours + passed;
        if has_fallen_behind || self.last_good.get().is_some() {
            self.believed_from.store(NOWHERE, Relaxed);
            return carry_on(self.last_good.get_or_init(|| *compared));
        }
        *compared = Comparison { ours: time, theirs: Instant::now() };
        self.follow_wall_clock(time);
        self.believed_from.store(time.saturating_sub(LEEWAY), Relaxed);
        time
    }
}
