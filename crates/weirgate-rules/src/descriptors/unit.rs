//! Envoy's time units, as calendar quotas in UTC.

use std::str::FromStr;
use std::sync::LazyLock;

use weirgate::Quota;

/// The fastest rate that a quota can have.
const MAX_PER_SECOND: u32 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Unit {
    Unknown = 0,
    Second = 1,
    Minute = 2,
    Hour = 3,
    Day = 4,
    Month = 5,
    Year = 6,
    Week = 7,
}

static QUOTAS: LazyLock<[(Unit, Quota); 7]> = LazyLock::new(|| {
    let quota = |unit: Unit| format!("1/calendar {}", unit.name()).parse();
    Unit::KNOWN.map(|unit| (unit, quota(unit).expect("every Envoy unit is a calendar unit")))
});

impl Unit {
    pub const KNOWN: [Self; 7] =
        [Self::Second, Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];

    pub fn name(self) -> &'static str {
        match self {
            Self::Unknown => "UNKNOWN",
            Self::Second => "SECOND",
            Self::Minute => "MINUTE",
            Self::Hour => "HOUR",
            Self::Day => "DAY",
            Self::Week => "WEEK",
            Self::Month => "MONTH",
            Self::Year => "YEAR",
        }
    }

    /// `None` if the unit is unknown.
    pub fn quota(self, limit: u32) -> Option<Quota> {
        let (_, quota) = QUOTAS.iter().find(|(unit, _)| *unit == self)?;
        let limit = if self == Self::Second { limit.min(MAX_PER_SECOND) } else { limit };
        quota.with_limit(limit.into()).ok()
    }

    /// The unit that is as long as the quota's period, or `Unknown`.
    pub fn of(quota: &Quota) -> Self {
        let found = QUOTAS.iter().find(|(_, own)| own.period() == quota.period());
        found.map_or(Self::Unknown, |&(unit, _)| unit)
    }
}

impl FromStr for Unit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::KNOWN.into_iter().find(|unit| unit.name().eq_ignore_ascii_case(text)).ok_or_else(
            || {
                format!(
                    "{text:?} is not a unit; use second, minute, hour, day, week, month or year"
                )
            },
        )
    }
}
