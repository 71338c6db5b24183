//! `GET /v1/usage`.
//!
//! A report is made once and kept for its further pages, so that reading all of them takes linear time, and no
//! client moves from one page to another meanwhile.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use http::Response;
use parking_lot::Mutex;
use serde_json::json;
use weirgate_rules::report::{Query, Report};
use weirgate_rules::web::body::{Body, json, whole};
use weirgate_rules::web::problem::Problem;

use super::slow::Lane;
use crate::gateway::Gateway;

const PAGE: usize = 1000;
const MAX_KEPT: usize = 4;
const KEPT_FOR: Duration = Duration::from_mins(5);

/// Reports, by the numbers that their cursors have.
type Kept = VecDeque<(u64, Arc<Report>)>;

#[derive(Default)]
pub struct Reports {
    kept: Arc<Mutex<Kept>>,
    lane: Lane,
}

impl Reports {
    pub async fn respond(
        &self,
        gateway: &Arc<Gateway>,
        query: Option<&str>,
    ) -> Result<Response<Body>, Problem> {
        let pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes())
            .filter(|it| !it.1.is_empty());
        let (after, pairs): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == "after");
        let query = Query::read(pairs.iter().map(|(name, value)| (&**name, &**value)))?;
        let bad = |why| Problem::bad_request(format!("after: {why}"));
        let cursor = after.last().map(|(_, text)| {
            read_cursor(text).ok_or_else(|| bad("it must be the `next` of a page"))
        });
        let (number, first) = cursor.transpose()?.unwrap_or((fastrand::u64(..), 0));
        if query.is_csv {
            after.first().map_or(Ok(()), |_| Err(bad("CSV comes whole, and has no pages")))?;
            let csv = self.make(gateway, query, |report| {
                let mut csv = Vec::new();
                _ = report.write_csv(&mut csv);
                csv
            });
            return Ok(whole("text/csv; charset=utf-8", csv.await?));
        }
        let kept =
            self.kept.lock().iter().find(|it| it.0 == number && it.1.query == query).cloned();
        let report = match kept {
            Some((_, report)) => report,
            None => {
                self.make(gateway, query, |report| report).await.map(|it| self.keep(number, it))?
            }
        };
        let end = first.saturating_add(PAGE);
        let next = (end < report.len()).then(|| format!("{number:x}-{end}"));
        Ok(json(&json!({"items": Vec::from_iter(report.items(first..end)), "next": next})))
    }

    async fn make<T: Send + 'static>(
        &self,
        gateway: &Arc<Gateway>,
        query: Query,
        finish: fn(Report) -> T,
    ) -> Result<T, Problem> {
        let engine = gateway.engine.clone();
        self.lane
            .run(async move { Report::make(query, &engine, &engine.live()).await.map(finish) })
            .await?
    }

    fn keep(&self, number: u64, report: Report) -> Arc<Report> {
        let report = Arc::new(report);
        if report.len() > PAGE {
            let mut kept = self.kept.lock();
            kept.truncate(MAX_KEPT - 1);
            kept.push_front((number, report.clone()));
            let all = self.kept.clone();
            tokio::spawn(async move {
                tokio::time::sleep(KEPT_FOR).await;
                all.lock().retain(|kept| kept.0 != number);
            });
        }
        report
    }
}

fn read_cursor(text: &str) -> Option<(u64, usize)> {
    let (number, first) = text.split_once('-')?;
    Some((u64::from_str_radix(number, 16).ok()?, first.parse().ok()?))
}
