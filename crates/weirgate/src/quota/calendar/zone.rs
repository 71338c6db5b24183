//! Time zones by number, so that a quota stays small and can be copied.

use jiff::tz::TimeZone;
use parking_lot::RwLock;

/// The zones that quotas have named, each once. The time zone database bounds the list.
static KNOWN: RwLock<Vec<&'static TimeZone>> = RwLock::new(Vec::new());
static UTC: TimeZone = TimeZone::UTC;

/// A position in `KNOWN`, from 1. It is in bytes, so that a schedule has no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Zone([u8; 2]);

impl Zone {
    pub const UTC: Self = Self([0; 2]);

    /// Looks in the system's time zone data, or in the bundled data if the system has none.
    pub fn named(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("utc") {
            return Ok(Self::UTC);
        }
        let found = TimeZone::get(name).ok().filter(|zone| zone.iana_name().is_some());
        let zone = found.ok_or_else(|| {
            format!("{name:?} is not a time zone; write its IANA name, such as Europe/Berlin")
        })?;
        let mut known = KNOWN.write();
        let at = known.iter().position(|other| other.iana_name() == zone.iana_name());
        let at = at.unwrap_or_else(|| {
            known.push(Box::leak(Box::new(zone)));
            known.len() - 1
        });
        Ok(Self((at as u16 + 1).to_le_bytes()))
    }

    pub fn rules(self) -> &'static TimeZone {
        match u16::from_le_bytes(self.0).checked_sub(1) {
            Some(at) => KNOWN.read()[usize::from(at)],
            None => &UTC,
        }
    }

    pub fn name(self) -> &'static str {
        self.rules().iana_name().unwrap_or_default()
    }
}
