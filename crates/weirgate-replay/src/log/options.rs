use weirgate_rules::config::UserError;

use super::format::{self, Layout, Wanted};

/// How to parse the lines.
pub struct ReadOptions {
    pub(super) wanted: Wanted,
    pub(super) format: Option<Layout>,
}

impl ReadOptions {
    pub fn new(wanted: Wanted, format: Option<&str>) -> Result<Self, UserError> {
        let format = format.map(format::custom_layout).transpose();
        Ok(Self { wanted, format: format.map_err(|why| UserError(format!("--format: {why}")))? })
    }
}
