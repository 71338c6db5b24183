//! The body of a look-up.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupRequest {
    pub key: Option<Value>,
    pub id: Option<String>,
    /// The tier to assume. Empty for the base limit.
    pub tier: Option<String>,
    /// A rule to list even if it has nothing recorded.
    pub rule: Option<String>,
}
