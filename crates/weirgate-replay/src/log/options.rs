use weirgate_rules::config::BadUsage;

use super::format::{self, Layout, Wanted};

/// How to parse the lines.
pub struct Instructions {
    pub(super) wanted: Wanted,
    pub(super) format: Option<Layout>,
}

impl Instructions {
    pub fn new(wanted: Wanted, format: Option<&str>) -> Result<Self, BadUsage> {
        let format = format.map(format::custom_layout).transpose();
        Ok(Self { wanted, format: format.map_err(|why| BadUsage(format!("--format: {why}")))? })
    }
}
