//! Settings as their texts, and decisions as plain figures.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{self, Deserialize, Deserializer, Visitor};
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::{Algorithm, Decision, Error, OnStoreFailure, Quota, QuotaStatus, Reason};

/// Parses a `T` from a string. The first field describes the text that is expected.
struct Text<T>(&'static str, PhantomData<T>);

impl<T: FromStr<Err = Error>> Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

macro_rules! as_text {
    ($type:ty, $expected:literal) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(&format_args!("{self:#}"))
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str(Text($expected, PhantomData))
            }
        }
    };
}
as_text!(Quota, "a quota, such as \"100/1m\"");
as_text!(crate::Capacity, "a capacity, such as \"auto\"");
as_text!(crate::Dollars, "an amount, such as \"$20\"");
as_text!(Algorithm, "an algorithm, such as \"token-bucket\"");
as_text!(OnStoreFailure, "a failure policy, such as \"local\"");
#[cfg(feature = "http")]
as_text!(crate::http::Headers, "a set of headers, such as \"draft-10\"");
#[cfg(feature = "http")]
as_text!(crate::http::Network, "an address or a range, such as \"10.0.0.0/8\"");

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Times are in milliseconds, rounded up. The key is never included.
///
/// ```
/// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
/// let decision = serde_json::to_value(limiter.check("alice").wait())?;
///
/// assert_eq!(decision["allowed"], true);
/// assert_eq!(decision["remaining"], 4);
/// assert_eq!(decision["quotas"][0]["used"], 1);
/// # Ok::<(), serde_json::Error>(())
/// ```
impl Serialize for Decision {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Decision", 9)?;
        fields.serialize_field("allowed", &self.is_allowed())?;
        fields.serialize_field("reason", &self.reason())?;
        fields.serialize_field("degraded", &self.is_degraded())?;
        fields.serialize_field("name", self.name())?;
        fields.serialize_field("limit", &self.limit())?;
        fields.serialize_field("remaining", &self.remaining())?;
        fields.serialize_field("retry_after_ms", &self.retry_after().map(millis))?;
        fields.serialize_field("reset_ms", &millis(self.reset_after()))?;
        fields.serialize_field("quotas", self.quotas())?;
        fields.end()
    }
}

impl Serialize for QuotaStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("QuotaStatus", 8)?;
        fields.serialize_field("name", self.name())?;
        fields.serialize_field("quota", &self.quota())?;
        fields.serialize_field("limit", &self.limit())?;
        fields.serialize_field("used", &self.used())?;
        fields.serialize_field("remaining", &self.remaining())?;
        fields.serialize_field("retry_after_ms", &self.retry_after().map(millis))?;
        fields.serialize_field("reset_ms", &millis(self.reset_after()))?;
        fields.serialize_field("shadow", &self.is_shadow())?;
        fields.end()
    }
}

fn millis(time: Duration) -> u64 {
    time.as_micros().div_ceil(1000) as u64
}
