//! Export and import, a page at a time. `weirgate export` and `import` call these.

use serde::Deserialize;
use serde_json::{Value, json};
use weirgate::store::ExportLine;
use weirgate_rules::engine::Live;
use weirgate_rules::web::problem::Problem;

use super::lists::{Query, not_stored};
use crate::gateway::Gateway;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    lines: Vec<String>,
    /// Only says whether the lines could be stored.
    #[serde(default)]
    dry_run: bool,
    /// Fills the counters from the usage record afterwards.
    #[serde(default)]
    last: bool,
}

pub async fn export(gateway: &Gateway, query: Query) -> Result<Value, Problem> {
    query.forbid_rule()?;
    let page = gateway.engine.store.registry.export(query.after.as_deref()).await?;
    Ok(
        json!({"lines": Vec::from_iter(page.lines.iter().map(ExportLine::to_string)), "next": page.next}),
    )
}

pub async fn import(gateway: &Gateway, live: &Live, import: Import) -> Result<Value, Problem> {
    let store = &gateway.engine.store;
    let read = |(at, line): (usize, &String)| {
        line.parse().map_err(|why| Problem::bad_request(format!("lines[{at}]: {why}")))
    };
    let lines: Vec<ExportLine> =
        import.lines.iter().enumerate().map(read).collect::<Result<_, _>>()?;
    if import.dry_run {
        store.registry.check_import(&lines).await?;
        return Ok(json!({"imported": 0, "too_old": 0}));
    }
    let too_old = store.registry.import(lines).await.map_err(not_stored)?;
    if import.last {
        store.registry.finish_import().await.map_err(not_stored)?;
        live.reconcile().await.map_err(not_stored)?;
        store.memory.save().await?;
        tracing::info!("an import has ended");
    }
    Ok(json!({"imported": import.lines.len() - too_old, "too_old": too_old}))
}
