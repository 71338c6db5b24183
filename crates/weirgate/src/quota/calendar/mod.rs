//! Quotas whose windows are those of the calendar: `LIMIT/[calendar] UNIT [from START] [in ZONE]`.

mod unit;
mod window;
mod zone;

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use self::unit::Unit;
use self::zone::Zone;

/// Where a calendar quota's windows lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Schedule {
    unit: Unit,
    zone: Zone,
}

/// Parses a schedule. `words` start at the unit.
pub(super) fn parse(words: &[&str]) -> Result<Schedule, String> {
    let (unit, mut rest) = words.split_first().ok_or("it has no unit, such as day or month")?;
    let mut unit = Unit::named(unit)?;
    let mut start = None;
    let mut zone = None;
    while let [keyword, after @ ..] = rest {
        let is_keyword = |word: &&str| ["from", "in"].contains(&&*word.to_ascii_lowercase());
        let (value, later) =
            after.split_at(after.iter().position(is_keyword).unwrap_or(after.len()));
        match &*keyword.to_ascii_lowercase() {
            "from" if start.is_none() => start = Some(value),
            "in" if zone.is_none() => zone = Some(Zone::named(&value.join("_"))?),
            _ => return Err(format!("{keyword:?} is out of place; write UNIT from START in ZONE")),
        }
        rest = later;
    }
    if let Some(start) = start {
        unit = unit.starting(start)?;
    }
    Ok(Schedule { unit, zone: zone.unwrap_or(Zone::UTC) })
}

impl Schedule {
    pub fn usual_length(self) -> Duration {
        self.unit.usual_length()
    }

    pub fn unit_name(self) -> &'static str {
        self.unit.name()
    }

    /// The schedule's part of a counter's name, such as `month/15/America/New_York`.
    pub fn stored_name(self) -> String {
        [self.unit.name(), &self.unit.start_text().replace([' ', ':'], ""), self.zone.name()]
            .join("/")
    }

    /// The day on which a month starts. `None` for any other unit.
    pub fn billing_day(self) -> Option<u8> {
        if let Unit::Month { day } = self.unit { Some(day as u8) } else { None }
    }

    /// A month from `day` on, which is from 1 to 31. Any other unit stays as it is.
    pub fn with_billing_day(self, day: u8) -> Self {
        self.billing_day().map_or(self, |_| Self { unit: Unit::Month { day: day as i8 }, ..self })
    }

    /// The days of this schedule's zone, from midnight to midnight.
    pub fn days(self) -> Self {
        Self { unit: Unit::Day { hour: 0, minute: 0 }, ..self }
    }

    /// How many seconds the zone's clocks are ahead of UTC.
    pub fn offset_at(self, second: u64) -> i64 {
        let time = jiff::Timestamp::from_second(second as i64).unwrap_or_default();
        self.zone.rules().to_offset(time).seconds().into()
    }

    /// The window that contains `second`, in seconds of Unix time.
    pub fn window_at(self, second: u64) -> Range<u64> {
        // Every time of our clocks is within the calendar's range.
        window::around(second, self.unit, self.zone.rules()).unwrap_or(second..second + 1)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !matches!(self.unit, Unit::Month { .. } | Unit::Year { .. }) {
            f.write_str("calendar ")?;
        }
        f.write_str(self.unit.name())?;
        if Unit::named(self.unit.name()) != Ok(self.unit) {
            write!(f, " from {}", self.unit.start_text())?;
        }
        if self.zone != Zone::UTC {
            write!(f, " in {}", self.zone.name())?;
        }
        Ok(())
    }
}
