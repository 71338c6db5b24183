//! A list of networks, as Spamhaus and FireHOL publish them.

use std::path::Path;

use weirgate::http::Network;

use super::error::ConfigError;
use super::file::read_bytes;
use super::files::Files;
use super::table::Table;
use crate::text::{number, printable};

const MAX_LIST_MIB: u64 = 64;
/// The cap on all lists together. A network takes some 100 bytes of memory, however short its line is.
const MAX_LINES: usize = 5_000_000;

/// A line of Spamhaus's JSON. Other members are skipped without being kept.
#[derive(serde::Deserialize)]
struct JsonLine {
    #[serde(rename = "type")]
    kind: Option<String>,
    cidr: Option<String>,
}

/// The networks in a table's `clients` and `clients_file`.
pub(super) fn of_clients(table: &Table, files: &Files<'_>) -> Result<Vec<Network>, ConfigError> {
    let mut clients: Vec<Network> = table.list("clients")?;
    if let Some(path) = files.path(table, "clients_file")? {
        files.watch(&path);
        let listed = read(&path, files).map_err(|error| table.error("clients_file", error))?;
        if listed.is_empty() {
            let warning = format!("{} has no networks, so it matches nobody", path.display());
            files.warnings.borrow_mut().push(warning);
        }
        clients.extend(listed);
    }
    Ok(clients)
}

pub(super) fn read(path: &Path, files: &Files<'_>) -> Result<Vec<Network>, String> {
    let bytes = read_bytes(path, MAX_LIST_MIB)?;
    files.count_bytes(bytes.len())?;
    // A comment may be in any encoding.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text.lines().flat_map(|line| line.split('\r'));
    files.lines_read.update(|before| before + lines.clone().take(MAX_LINES + 1).count());
    if files.lines_read.get() > MAX_LINES {
        return Err(format!(
            "with {}, the lists have more than {} lines; a list counts once for each rule that names it",
            path.display(),
            number(MAX_LINES as u64)
        ));
    }
    let networks = lines.zip(1..).filter_map(|(line, number)| {
        let error = || {
            format!(
                "{}:{number}: \"{}\" is not an address or a range such as 192.0.2.0/24; write one on each line",
                path.display(),
                printable(line.as_bytes())
            )
        };
        entry(line).map(|network| network.ok_or_else(error))
    });
    networks.collect()
}

/// `None` for a line that means no network, and `Some(None)` for a bad one.
fn entry(line: &str) -> Option<Option<Network>> {
    let line = line.trim();
    if line.starts_with('{') {
        let Ok(JsonLine { kind, cidr }) = serde_json::from_str(line) else { return Some(None) };
        return (kind.as_deref() != Some("metadata")).then(|| cidr?.parse().ok());
    }
    let text = line.split(['#', ';']).next().filter(|text| !text.is_empty())?;
    Some(text.parse().ok())
}
