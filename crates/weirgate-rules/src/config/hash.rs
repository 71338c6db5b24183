//! A digest of the rules, by which instances tell whether they run the same.

use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::table::{Assignment, Value};

/// It takes the rules as they were parsed, so comments, spacing and the order of keys make no difference. It
/// takes no file with a secret.
#[derive(Default)]
pub(super) struct RulesHash(Sha256);

impl RulesHash {
    pub fn add_text(&mut self, text: &str) {
        self.0.update((text.len() as u64).to_le_bytes());
        self.0.update(text);
    }

    pub fn add_assignments<'a>(&mut self, assignments: impl IntoIterator<Item = &'a Assignment>) {
        let mut sorted = Vec::from_iter(assignments);
        sorted.sort_by_key(|assignment| &assignment.key);
        for Assignment { key, items, .. } in sorted {
            self.add_text(key);
            for item in items {
                match &item.value {
                    Value::Text(text) => self.add_text(text),
                    Value::Table(table) => self.add_assignments(&table.assignments),
                    Value::Other => {}
                }
            }
            self.0.update("]");
        }
        self.0.update("}");
    }

    pub fn add_networks(&mut self, networks: &[(IpAddr, u8)]) {
        for (address, prefix_len) in networks {
            match address {
                IpAddr::V4(address) => self.0.update(address.octets()),
                IpAddr::V6(address) => self.0.update(address.octets()),
            }
            self.0.update([*prefix_len]);
        }
    }

    /// Twelve hex digits.
    pub fn finish(self) -> String {
        hex::encode(&self.0.finalize()[..6])
    }
}
