//! A list of networks, as Spamhaus and FireHOL publish them.

use std::path::Path;

use weirgate::http::Network;

use super::file::read_bytes;
use crate::text::printable;

const LARGEST_MIB: u64 = 64;

pub(super) fn read(path: &Path) -> Result<Vec<Network>, String> {
    let bytes = read_bytes(path, LARGEST_MIB)?;
    // A comment may be in any encoding.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let networks = lines.zip(1..).filter_map(|(line, number)| {
        let fault = || {
            format!(
                "{}:{number}: \"{}\" is not an address or a range such as 192.0.2.0/24; write one on each line",
                path.display(),
                printable(line.as_bytes())
            )
        };
        entry(line).map(|network| network.ok_or_else(fault))
    });
    networks.collect()
}

/// `None` for a line that means no network, and `Some(None)` for a bad one.
fn entry(line: &str) -> Option<Option<Network>> {
    // Lists that were joined may each have a byte order mark.
    let line = line.trim_start_matches('\u{feff}').trim();
    if line.starts_with('{') {
        let json: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        return (json["type"] != "metadata").then(|| json["cidr"].as_str()?.parse().ok());
    }
    let text = line.split(['#', ';']).next().filter(|text| !text.is_empty())?;
    Some(text.parse().ok())
}
