//! A report as JSON or CSV.

use std::ops::Range;

use serde_json::{Value, json};
use weirgate::Dollars;

use super::{Report, Row};
use crate::engine::decision_json::amount;

pub(super) fn dollars(nanos: i64) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    format!("{sign}{}", Dollars::from_nanos(nanos.unsigned_abs()).decimal())
}

impl Row {
    fn dollars(&self) -> Option<String> {
        self.has_dollars.then(|| dollars(self.usage.nanodollars))
    }

    fn limit(&self) -> Option<Value> {
        self.limit.map(|quota| amount(quota, quota.limit()))
    }
}

impl Report {
    pub fn items(&self, rows: Range<usize>) -> impl Iterator<Item = Value> {
        self.rows.iter().take(rows.end).skip(rows.start).map(|row| self.item(row))
    }

    pub(super) fn item(&self, row: &Row) -> Value {
        let Row { rule, usage, .. } = row;
        let mut item = json!({
            "rule": &**rule,
            "client": usage.client(),
            "id": hex::encode(usage.id),
            "requests": usage.requests,
            "units": usage.units,
        });
        let optional = [
            ("day", self.query.by_day.then(|| usage.day.to_string().into())),
            ("model", self.query.by_model.then(|| usage.model.as_deref().into())),
            ("dollars", row.dollars().map(Value::from)),
            ("limit", row.limit()),
        ];
        for (name, value) in optional {
            value.into_iter().for_each(|value| item[name] = value);
        }
        item
    }

    pub fn write_csv(&self, out: impl std::io::Write) -> csv::Result<()> {
        let mut csv = csv::Writer::from_writer(out);
        let is_shown =
            [true, true, true, self.query.by_day, self.query.by_model, true, true, true, true];
        let titles =
            ["client", "id", "rule", "day", "model", "requests", "units", "dollars", "limit"];
        let mut write = |cells: [String; 9]| {
            csv.write_record(
                cells.iter().zip(is_shown).filter_map(|(cell, shown)| shown.then_some(cell)),
            )
        };
        write(titles.map(String::from))?;
        for row in &self.rows {
            let Row { rule, usage, .. } = row;
            let limit =
                row.limit().map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
            write([
                as_text(&usage.client()),
                hex::encode(usage.id),
                as_text(rule),
                usage.day.to_string(),
                as_text(usage.model.as_deref().unwrap_or_default()),
                usage.requests.to_string(),
                usage.units.to_string(),
                row.dollars().unwrap_or_default(),
                limit.unwrap_or_default(),
            ])?;
        }
        Ok(csv.flush()?)
    }
}

/// A spreadsheet takes some cells for formulas, unless they start with an apostrophe.
fn as_text(cell: &str) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@', '\'']) {
        format!("'{cell}")
    } else {
        cell.into()
    }
}
