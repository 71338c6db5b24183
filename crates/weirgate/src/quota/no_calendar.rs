//! Stands in for `calendar` where that feature is off. No quota then has a schedule.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Schedule {}

pub(super) fn parse(_words: &[&str]) -> Result<Schedule, String> {
    Err("a calendar quota needs weirgate's feature `calendar`; turn that on, or write 30d".into())
}

impl Schedule {
    pub fn usual_length(self) -> Duration {
        match self {}
    }

    pub fn unit_name(self) -> &'static str {
        match self {}
    }

    pub fn stored_name(self) -> String {
        match self {}
    }

    pub fn billing_day(self) -> Option<u8> {
        match self {}
    }

    pub fn with_billing_day(self, _day: u8) -> Self {
        match self {}
    }

    pub fn days(self) -> Self {
        match self {}
    }

    pub fn offset_at(self, _second: u64) -> i64 {
        match self {}
    }

    pub fn window_at(self, _second: u64) -> Range<u64> {
        match self {}
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}
