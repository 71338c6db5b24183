//! A clock that reads the CPU's counter, which is faster than asking the operating system. The first
//! use in a process calibrates it, in at most 200 ms.
//!
//! The counter can jump back, for example after a suspend. So it is compared with the operating
//! system's clock whenever it leaves a short range around the last comparison. Once it has fallen
//! behind, it is never trusted again: correcting it would let time race on cores whose counters
//! disagree.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::micros::micros;

/// How far the counter is trusted on either side of a comparison, in microseconds. A smaller jump
/// stops the time for at most twice this long.
const LEEWAY: u64 = 100_000;
/// The counter may also run slow by one part in `DRIFT`.
const DRIFT: u64 = 100;
const SCALE_BITS: u32 = 56;
/// The start of a range that the counter never reaches.
const NEVER_TRUSTED: u64 = 1 << 63;

#[derive(Debug)]
pub(super) struct SystemClock {
    counter: quanta::Clock,
    origin: u64,
    /// Microseconds per tick, times 2^[`SCALE_BITS`].
    scale: u64,
    /// The start of the range in which the counter is trusted.
    trusted_from: AtomicU64,
    /// What to add to this clock's time to get Unix time, as of the last comparison.
    unix_offset: AtomicU64,
    compared: Mutex<Comparison>,
    /// Set when the counter falls behind, to the last comparison before that.
    last_good: OnceLock<Comparison>,
}

/// One moment, on the CPU's counter and on the operating system's clock.
#[derive(Clone, Copy, Debug)]
struct Comparison {
    counter_time: u64,
    os_time: Instant,
}

impl SystemClock {
    pub fn new(counter: quanta::Clock) -> Self {
        const SAMPLE_BITS: u32 = 46;
        let nanos = counter.delta_as_nanos(0, 1 << SAMPLE_BITS);
        let scale = (u128::from(nanos) << (SCALE_BITS - SAMPLE_BITS)) / 1000;
        // A counter that jumps to before the origin reads 0, so 0 must be outside the trusted
        // range.
        let head_start = (u128::from(2 * LEEWAY) << SCALE_BITS) / scale.max(1);
        let clock = Self {
            origin: counter.raw().saturating_sub(head_start as u64),
            counter,
            scale: scale as u64,
            trusted_from: AtomicU64::new(0),
            unix_offset: AtomicU64::new(0),
            compared: Mutex::new(Comparison { counter_time: 0, os_time: Instant::now() }),
            last_good: OnceLock::new(),
        };
        clock.compare();
        clock
    }

    #[inline(always)]
    pub fn micros(&self) -> u64 {
        let time = self.read_counter();
        let is_trusted = time.wrapping_sub(self.trusted_from.load(Relaxed)) < 2 * LEEWAY;
        if is_trusted { time } else { self.compare() }
    }

    /// Converts a `time` that has just been read to Unix time.
    #[inline(always)]
    pub fn to_unix(&self, time: u64) -> u64 {
        time.wrapping_add(self.unix_offset.load(Relaxed))
    }

    /// Updates `unix_offset`, since the wall clock may be set or may drift. Returns `time`.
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
        let time_since = |from: &Comparison| {
            self.follow_wall_clock(from.counter_time + micros(from.os_time.elapsed()))
        };
        if let Some(last_good) = self.last_good.get() {
            return time_since(last_good);
        }
        let mut compared = self.compared.lock();
        // In this order, a thread that is preempted in between never makes the counter look slow.
        let passed = micros(compared.os_time.elapsed());
        let time = self.read_counter();
        let has_fallen_behind = time + LEEWAY + passed / DRIFT < compared.counter_time + passed;
        if has_fallen_behind || self.last_good.get().is_some() {
            self.trusted_from.store(NEVER_TRUSTED, Relaxed);
            return time_since(self.last_good.get_or_init(|| *compared));
        }
        *compared = Comparison { counter_time: time, os_time: Instant::now() };
        self.follow_wall_clock(time);
        self.trusted_from.store(time.saturating_sub(LEEWAY), Relaxed);
        time
    }
}
