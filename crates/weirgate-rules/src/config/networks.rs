//! The networks that a rule or a tier names, in `clients` and in `clients_file`.

use std::path::Path;

use weirgate::http::Network;

use super::error::ConfigError;
use super::file::read_bytes;
use super::files::Files;
use super::network_list::{self, ListError};
use super::table::Table;
use crate::text::number;

const MAX_LIST_MIB: u64 = 64;
/// The cap on all lists together. A network takes some 100 bytes of memory, however short its text is.
const MAX_NETWORKS: usize = 5_000_000;

pub(super) fn of_clients(table: &Table, files: &Files<'_>) -> Result<Vec<Network>, ConfigError> {
    let mut clients: Vec<Network> = table.list("clients")?;
    if let Some(path) = files.path(table, "clients_file")? {
        files.watch(&path);
        clients.extend(read(&path, files).map_err(|error| table.error("clients_file", error))?);
    }
    Ok(clients)
}

fn read(path: &Path, files: &Files<'_>) -> Result<Vec<Network>, String> {
    let bytes = read_bytes(path, MAX_LIST_MIB)?;
    files.count_bytes(bytes.len())?;
    // A comment may be in any encoding.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let path = path.display();
    let networks = match network_list::read(&text, MAX_NETWORKS - files.networks_read.get()) {
        Ok(networks) if networks.is_empty() => {
            Err(format!("{path} has no network in it, so it would match nobody"))
        }
        Ok(networks) => Ok(networks),
        Err(ListError::Invalid { line, cause }) => Err(format!("{path}:{line}: {cause}")),
        Err(ListError::TooLong) => Err(format!(
            "with {path}, the lists have more than {} networks; a list counts once for each rule that names it",
            number(MAX_NETWORKS as u64)
        )),
    }?;
    files.networks_read.update(|before| before + networks.len());
    let mut sorted = Vec::from_iter(networks.iter().map(|it| (it.address(), it.prefix_len())));
    sorted.sort_unstable();
    sorted.dedup();
    files.hash.borrow_mut().add_networks(&sorted);
    Ok(networks)
}
