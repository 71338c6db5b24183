//! The body of a look-up.

use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupRequest {
    pub key: Option<Value>,
    pub id: Option<String>,
    /// It is empty for the base limit.
    pub tier: Option<String>,
    /// It is listed whatever the others are.
    pub rule: Option<String>,
}
