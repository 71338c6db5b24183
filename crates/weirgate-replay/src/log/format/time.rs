//! Times and durations, in the ways that logs write them. All are in microseconds.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use smallvec::SmallVec;

pub const SECOND: i64 = 1_000_000;

/// A whole Caddy duration from this value up is taken as nanoseconds, and a lower one as
/// milliseconds.
const MIN_NANOSECONDS: u64 = 10_000;

/// A timestamp split into its minute, seconds and zone, such as `05/Mar/2026:14:07`, `09.5` and
/// `+0100`.
struct TimeParts<'a> {
    minute: &'a [u8],
    /// The `strptime` pattern for the minute and a zone.
    pattern: &'static str,
    seconds: &'a [u8],
    zone: &'a [u8],
    length: usize,
}

impl<'a> TimeParts<'a> {
    #[inline]
    fn at_start_of(text: &'a [u8]) -> Option<Self> {
        let (colon, pattern) = match text {
            [_, _, b'/', ..] => (17, "%d/%b/%Y:%H:%M %z"),
            [_, _, _, _, b'/', ..] => (16, "%Y/%m/%d %H:%M %z"),
            [_, _, _, _, b'-', _, _, _, _, _, b'T', ..] => (16, "%Y-%m-%dT%H:%M %z"),
            [_, _, _, _, b'-', ..] => (16, "%Y-%m-%d %H:%M %z"),
            _ => return None,
        };
        let (minute, rest) = text.split_at_checked(colon)?;
        let rest = rest.strip_prefix(b":")?;
        let (seconds, rest) = rest.split_at(leading(rest, |byte| byte == b'.'));
        let zone = match rest {
            [b'Z', ..] => 1,
            [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', ..] => {
                1 + leading(&rest[1..], |byte| byte == b':')
            }
            [b' ', b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..] => 6,
            _ => 0,
        };
        let length = text.len() - rest.len() + zone;
        Some(Self { minute, pattern, seconds, zone: rest[..zone].trim_ascii(), length })
    }

    /// A time without a zone is taken as UTC.
    fn start_of_minute(&self) -> Option<i64> {
        let mut text = [self.minute, b" "].concat();
        match self.zone {
            b"" | b"Z" => text.extend(b"+0000"),
            zone => text.extend(zone.iter().filter(|&&byte| byte != b':')),
        }
        Some(Timestamp::strptime(self.pattern, text).ok()?.as_microsecond())
    }

    fn within_minute(&self) -> Option<i64> {
        let (&[tens @ b'0'..=b'6', ones @ b'0'..=b'9'], fraction) =
            self.seconds.split_first_chunk()?
        else {
            return None;
        };
        let mut micros = i64::from(10 * (tens - b'0') + ones - b'0') * SECOND;
        let mut worth = SECOND;
        for &digit in if fraction.is_empty() { fraction } else { fraction.strip_prefix(b".")? } {
            worth /= 10;
            micros += worth * i64::from(char::from(digit).to_digit(10)?);
        }
        Some(micros)
    }
}

/// How many bytes at the start of `text` are digits, or satisfy `is_other`.
fn leading(text: &[u8], is_other: impl Fn(u8) -> bool) -> usize {
    text.iter().take_while(|&&byte| byte.is_ascii_digit() || is_other(byte)).count()
}

/// The length of the timestamp at the start of `text`, if it looks like one.
pub fn length(text: &[u8]) -> Option<usize> {
    let of_number = || {
        let length = leading(text, |byte| matches!(byte, b'.' | b'e' | b'+'));
        since_1970(&text[..length]).map(|_| length)
    };
    TimeParts::at_start_of(text).map(|written| written.length).or_else(of_number)
}

/// Parses a Unix time, whose magnitude tells its unit.
fn since_1970(text: &[u8]) -> Option<i64> {
    let micros = match str::from_utf8(text).ok()?.parse::<f64>().ok()? {
        nanos @ 1e17.. => nanos / 1e3,
        micros @ 1e14.. => micros,
        millis @ 1e11.. => millis * 1e3,
        seconds @ 0.0.. => seconds * 1e6,
        _ => return None,
    };
    Some(micros.round() as i64)
}

/// Parses timestamps. Neighbouring lines mostly share their minute, so the last minute is cached.
#[derive(Default)]
pub struct TimeParser {
    minute: SmallVec<[u8; 24]>,
    zone: SmallVec<[u8; 8]>,
    start: Option<i64>,
}

impl TimeParser {
    pub fn read(&mut self, text: &[u8]) -> Option<i64> {
        let Some(written) = TimeParts::at_start_of(text) else { return since_1970(text) };
        if written.length != text.len() {
            return Some(str::from_utf8(text).ok()?.parse::<Timestamp>().ok()?.as_microsecond());
        }
        if *self.minute != *written.minute || *self.zone != *written.zone {
            *self = Self {
                minute: written.minute.into(),
                zone: written.zone.into(),
                start: written.start_of_minute(),
            };
        }
        Some(self.start? + written.within_minute()?)
    }
}

/// Parses a time with a `strptime` pattern. A time without a zone is taken as UTC.
pub fn read_like(pattern: &str, text: &[u8]) -> Option<i64> {
    let time = BrokenDownTime::parse(pattern, text).ok()?;
    let in_utc = |_| Offset::UTC.to_timestamp(time.to_datetime()?);
    Some(time.to_timestamp().or_else(in_utc).ok()?.as_microsecond())
}

pub fn seconds(text: &[u8]) -> Option<i64> {
    Some((str::from_utf8(text).ok()?.parse::<f64>().ok()? * 1e6).round() as i64)
}

/// CloudFront writes seconds with a fraction, and IIS milliseconds.
pub fn time_taken(text: &[u8]) -> Option<i64> {
    seconds(text).map(|micros| if text.contains(&b'.') { micros } else { micros / 1000 })
}

/// Caddy writes seconds with a fraction, a text such as `1.5ms`, or whole milliseconds or nanoseconds.
/// Also returns whether the unit is a guess.
pub fn caddy_duration(text: &[u8]) -> Option<(i64, bool)> {
    let written = str::from_utf8(text).ok()?;
    Some(match written.parse::<u64>() {
        Ok(nanos @ MIN_NANOSECONDS..) => ((nanos / 1000) as i64, true),
        Ok(millis) => (millis as i64 * 1000, millis > 0),
        Err(_) if written.ends_with('s') => {
            (written.parse::<SignedDuration>().ok()?.as_micros().try_into().ok()?, false)
        }
        Err(_) => (seconds(text)?, false),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_writing_a_time_gives_the_same() {
        let mut times = TimeParser::default();
        for (text, fraction) in [
            ("05/Mar/2026:11:00:09 +0100", 0),
            ("05/mar/2026:05:00:09 -0500", 0),
            ("05/Mar/2026:10:00:09.250", 250_000),
            ("2026-03-05T10:00:09Z", 0),
            ("2026-03-05T15:30:09.123456789+05:30", 123_456),
            ("2026-03-05T11:00:09.250+0100", 250_000),
            ("2026-03-05 10:00:09", 0),
            ("2026/03/05 10:00:09.250", 250_000),
            ("1772704809", 0),
            ("1.77270480925e+09", 250_000),
            ("1772704809250", 250_000),
            ("1772704809250000", 250_000),
            ("1772704809250000000", 250_000),
        ] {
            let bytes = text.as_bytes();
            assert_eq!(times.read(bytes), Some(1_772_704_809 * SECOND + fraction), "{text}");
            assert_eq!(length(&[bytes, b" - next"].concat()), Some(text.len()), "{text}");
        }
        for text in ["", "nan", "-5", "32/Mar/2026:10:00:09 +0000", "2026-03-05T10:00:9Z"] {
            assert_eq!(times.read(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn caddys_durations_have_four_forms() {
        for text in ["1.5", "1.5s", "1500", "1500000000", "0m1.5s", "1500000µs"] {
            assert_eq!(caddy_duration(text.as_bytes()).unwrap().0, 1_500_000, "{text}");
        }
    }
}
