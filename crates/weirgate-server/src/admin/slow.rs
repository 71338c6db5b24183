//! Work that may take a while, such as a report on all clients.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::Mutex;
use weirgate_rules::web::problem::Problem;

/// Runs one job at a time, on a thread that serves no requests.
#[derive(Clone, Default)]
pub struct Lane(Arc<Mutex<()>>);

impl Lane {
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Problem> {
        let guard = self.0.clone().lock_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _guard = guard;
            tokio::runtime::Handle::current().block_on(job)
        });
        done.await
            .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error))
    }
}

/// How long to wait before a job that reads this many records is done again. A record takes about 2 µs, so the job gets
/// about 0.2% of a processor.
pub fn pause_after(records: usize) -> Duration {
    Duration::from_secs(2) + Duration::from_millis(records as u64)
}
