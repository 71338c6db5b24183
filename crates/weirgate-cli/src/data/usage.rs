//! `weirgate usage`.

use anyhow::{Result, anyhow};
use serde_json::{Value, json};
use weirgate_rules::config::UserError;
use weirgate_rules::report::{Query, Report};
use weirgate_rules::text::{columns, number, printable};
use weirgate_rules::web::problem::Problem;

use super::{Source, SourceArgs};
use crate::runtime::block_on;

/// The columns of the table. The first four are texts.
const COLUMNS: [&str; 8] =
    ["client", "rule", "day", "model", "requests", "units", "dollars", "limit"];

#[derive(clap::Args)]
pub struct Options {
    /// Only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Only this account
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    account: Option<String>,
    /// Each client's billing month that starts in this month, such as 2026-11 [default: the current one]
    #[arg(long, value_name = "MONTH", conflicts_with_all = ["from", "to"])]
    period: Option<String>,
    /// The first day, such as 2026-11-01
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day
    #[arg(long, value_name = "DATE")]
    to: Option<String>,
    /// A row for each day, each model, or both
    #[arg(long, value_name = "WHAT", value_parser = ["day", "model"], value_delimiter = ',', ignore_case = true)]
    by: Vec<String>,
    /// How to print it
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    source: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Table,
    Csv,
    Json,
}

pub fn run(options: &Options) -> Result<String> {
    let Options { rule, account, period, from, to, by, format, source } = options;
    let given =
        [("rule", rule), ("account", account), ("period", period), ("from", from), ("to", to)];
    let mut pairs =
        Vec::from_iter(given.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))));
    pairs.extend(by.iter().map(|word| ("by", &**word)));
    pairs.extend((*format == Format::Csv).then_some(("format", "csv")));
    let query = Query::read(pairs.iter().copied()).map_err(explain)?;
    block_on(async {
        let mut items = Vec::new();
        let source = source.open(false)?;
        source.warn_of_loss().await?;
        match source {
            Source::Store(engine) => {
                let report = Report::make(query, &engine, &engine.live()).await.map_err(explain)?;
                if *format == Format::Csv {
                    let mut csv = Vec::new();
                    report.write_csv(&mut csv)?;
                    return Ok(String::from_utf8(csv)?);
                }
                items.extend(report.items(0..report.len()));
            }
            Source::Instance(admin) if *format == Format::Csv => {
                return Ok(String::from_utf8(admin.get("/v1/usage", &pairs).await?.into())?);
            }
            Source::Instance(admin) => {
                let mut after = Some(String::new());
                while let Some(cursor) = after {
                    let page = admin
                        .get("/v1/usage", &[&pairs[..], &[("after", &cursor)]].concat())
                        .await?;
                    let mut page: Value = serde_json::from_slice(&page)?;
                    after = page["next"].as_str().map(str::to_owned);
                    items.extend(
                        page.get_mut("items")
                            .and_then(Value::as_array_mut)
                            .map(std::mem::take)
                            .unwrap_or_default(),
                    );
                }
            }
        }
        Ok(if *format == Format::Json {
            format!("{}\n", json!({"items": items}))
        } else {
            table(&items)
        })
    })?
}

/// A problem's detail starts with the parameter's name, which is also that of the flag.
fn explain(problem: Problem) -> anyhow::Error {
    match problem.status.is_client_error() {
        true => UserError(format!("--{}", problem.detail)).into(),
        false => anyhow!(problem.detail),
    }
}

fn table(items: &[Value]) -> String {
    if items.is_empty() {
        return "There is no usage in this period.\n".into();
    }
    let is_used = |name: &&str| items.iter().any(|item| item.get(name).is_some());
    let titles = Vec::from_iter(COLUMNS.into_iter().filter(is_used));
    let cell = |value: &Value| match value {
        Value::String(text) => printable(text.as_bytes()),
        Value::Null => String::new(),
        _ => value.as_u64().map_or_else(|| value.to_string(), number),
    };
    let rows = items.iter().map(|item| Vec::from_iter(titles.iter().map(|name| cell(&item[name]))));
    let heading = Vec::from_iter(titles.iter().map(|title| title.to_string()));
    columns(
        &Vec::from_iter([heading].into_iter().chain(rows)),
        COLUMNS[..4].iter().copied().filter(is_used).count(),
    )
}
