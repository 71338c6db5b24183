//! The units of the calendar, and where each may start.

use std::time::Duration;

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A unit, with its start. Days and months count from 1, and weekdays from 1 for Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Unit {
    Second,
    Minute,
    Hour,
    Day { hour: i8, minute: i8 },
    Week { weekday: i8 },
    Month { day: i8 },
    Year { month: i8, day: i8 },
}

impl Unit {
    /// Parses a unit's name, and gives the unit its default start.
    pub fn named(name: &str) -> Result<Self, String> {
        Ok(match &*name.to_ascii_lowercase() {
            "second" => Self::Second,
            "minute" => Self::Minute,
            "hour" => Self::Hour,
            "day" => Self::Day { hour: 0, minute: 0 },
            "week" => Self::Week { weekday: 1 },
            "month" => Self::Month { day: 1 },
            "year" => Self::Year { month: 1, day: 1 },
            _ => {
                return Err(format!(
                    "{name:?} is not a unit of the calendar; use second, minute, hour, day, week, \
                     month or year"
                ));
            }
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day { .. } => "day",
            Self::Week { .. } => "week",
            Self::Month { .. } => "month",
            Self::Year { .. } => "year",
        }
    }

    pub fn usual_length(self) -> Duration {
        match self {
            Self::Second => Duration::from_secs(1),
            Self::Minute => Duration::from_mins(1),
            Self::Hour => Duration::from_hours(1),
            Self::Day { .. } => Duration::from_hours(24),
            Self::Week { .. } => Duration::from_hours(7 * 24),
            Self::Month { .. } => Duration::from_hours(30 * 24),
            Self::Year { .. } => Duration::from_hours(365 * 24),
        }
    }

    /// The same unit, from the start that these words name.
    pub fn starting(self, words: &[&str]) -> Result<Self, String> {
        let starts = match self {
            Self::Second | Self::Minute | Self::Hour => {
                return Err(format!("the {} has no start to choose; leave out from", self.name()));
            }
            Self::Day { .. } => "a time such as 06:00",
            Self::Week { .. } => "a day such as sunday",
            Self::Month { .. } => "a day from 1 to 31",
            Self::Year { .. } => "a month and perhaps a day from 1 to 31, such as april 6",
        };
        self.read_start(words).ok_or_else(|| {
            format!("{:?} is not the start of a {}; write {starts}", words.join(" "), self.name())
        })
    }

    fn read_start(self, words: &[&str]) -> Option<Self> {
        let number = |text: &str, most: i8| text.parse().ok().filter(|n| (0..=most).contains(n));
        let day = |text: &str| {
            let lower = text.to_ascii_lowercase();
            let digits = ["st", "nd", "rd", "th"].iter().find_map(|end| lower.strip_suffix(end));
            number(digits.unwrap_or(&lower), 31).filter(|&day| day > 0)
        };
        let year =
            |month: &str, day| Some(Self::Year { month: number_among(&MONTHS, month)?, day });
        match (self, words) {
            (Self::Day { .. }, [time]) => {
                let (hour, minute) = time.split_once(':')?;
                Some(Self::Day { hour: number(hour, 23)?, minute: number(minute, 59)? })
            }
            (Self::Week { .. }, [name]) => {
                Some(Self::Week { weekday: number_among(&WEEKDAYS, name)? })
            }
            (Self::Month { .. }, [text]) => Some(Self::Month { day: day(text)? }),
            (Self::Year { .. }, [month]) => year(month, 1),
            (Self::Year { .. }, [one, other]) => match day(other) {
                Some(day) => year(one, day),
                None => year(other, day(one)?),
            },
            _ => None,
        }
    }

    pub fn start_text(self) -> String {
        match self {
            Self::Second | Self::Minute | Self::Hour => "0".into(),
            Self::Day { hour, minute } => format!("{hour:02}:{minute:02}"),
            Self::Week { weekday } => WEEKDAYS[weekday as usize - 1].into(),
            Self::Month { day } => day.to_string(),
            Self::Year { month, day } => format!("{} {day}", MONTHS[month as usize - 1]),
        }
    }
}

/// The position of `typed` in `names`, from 1. A name may be cut to three letters or more.
fn number_among(names: &[&str], typed: &str) -> Option<i8> {
    let typed = typed.to_ascii_lowercase();
    let at = names.iter().position(|name| typed.len() >= 3 && name.starts_with(&typed))?;
    Some(at as i8 + 1)
}
