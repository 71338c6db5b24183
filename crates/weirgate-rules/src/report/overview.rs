//! The gist of a report: each rule's totals, and the clients that stand out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};
use weirgate::Key;

use super::output::dollars;
use super::{Report, Row};

pub struct Overview {
    /// For each rule, its totals and its heaviest clients.
    pub rules: Vec<Value>,
    /// The rules' names and the keys of those clients that may be near a quota, the likeliest first.
    pub fullest: Vec<(String, Key)>,
    /// Their names, by their ids.
    pub labels: HashMap<[u8; 16], Arc<str>>,
    pub lines_read: usize,
}

impl Report {
    /// `len` is how many clients of each kind are picked. The report must have one row for each client.
    pub fn overview(&self, len: usize) -> Overview {
        let mut by_rule = BTreeMap::<&str, Vec<&Row>>::new();
        self.rows.iter().for_each(|row| by_rule.entry(&row.rule).or_default().push(row));
        let summed = by_rule.iter().map(|(rule, rows)| {
            let sum =
                |of: fn(&Row) -> i64| rows.iter().map(|row| of(row)).fold(0, i64::saturating_add);
            let has_dollars = rows.iter().any(|row| row.has_dollars);
            json!({
                "rule": rule,
                "clients": rows.len(),
                "requests": sum(|row| row.usage.requests),
                "units": sum(|row| row.usage.units),
                "dollars": has_dollars.then(|| dollars(sum(|row| row.usage.nanodollars))),
                "heaviest": Vec::from_iter(rows.iter().take(len).map(|row| self.item(row))),
            })
        });

        let mut shares =
            Vec::from_iter(self.rows.iter().filter_map(|row| Some((row.share()?, row))));
        shares.retain(|(share, _)| *share >= 0.5);
        shares.sort_by(|one, other| other.0.total_cmp(&one.0));
        let (out, near) = shares.split_at(shares.partition_point(|(share, _)| *share >= 1.0));
        let fullest = near.iter().take(len).chain(out.iter().take(len)).map(|(_, row)| *row);
        // A day's quota and a total have no limit in the report.
        let heaviest = by_rule.values().flat_map(|rows| rows.iter().take(len).copied());
        let picked = Vec::from_iter(fullest.chain(heaviest));
        Overview {
            lines_read: self.lines_read,
            rules: summed.collect(),
            fullest: picked
                .iter()
                .map(|row| (row.rule.to_string(), Key::from_digest(row.usage.id)))
                .collect(),
            labels: picked
                .iter()
                .filter_map(|row| Some((row.usage.id, row.usage.label.clone()?)))
                .collect(),
        }
    }
}

impl Row {
    /// How much of its month's quota the client has used.
    fn share(&self) -> Option<f64> {
        let quota = self.limit.filter(|quota| quota.limit() > 0)?;
        let used = if quota.is_money() { self.usage.nanodollars } else { self.usage.units };
        Some(used as f64 / quota.limit() as f64)
    }
}
