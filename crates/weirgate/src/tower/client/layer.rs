use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_timer::Delay;
use futures_util::future::select;
use http::request::Parts;
use tower_layer::Layer;

use super::Pace;
use crate::{Charge, Decision, Key, Limiter, Pending, Place};

/// How long the first calls wait to hear of the pauses that other processes have set.
const MAX_SYNC: Duration = Duration::from_secs(1);

type KeyOf = Arc<dyn Fn(&Parts) -> Key + Send + Sync>;
type Shape = Arc<dyn Fn(&Parts, Charge) -> Charge + Send + Sync>;

/// Keeps an HTTP or gRPC client within somebody else's limit. Each request waits for its turn.
///
/// ```no_run
/// use hyper_util::{client::legacy::Client, rt::TokioExecutor};
/// use tower::{Layer, ServiceExt};
/// use weirgate::{Limiter, PaceLayer, Quota};
///
/// # #[tokio::main] async fn main() -> Result<(), tower::BoxError> {
/// let their_api = Limiter::new("their-api", Quota::per_second(10));
/// let client = PaceLayer::new(their_api).layer(Client::builder(TokioExecutor::new()).build_http());
///
/// let request = http::Request::get("http://localhost:3000/items").body(String::new())?;
/// let response = client.clone().oneshot(request).await?;
/// # Ok(()) }
/// ```
///
/// - A request that cannot [wait](Self::max_wait) is not sent. Its error is a
///   [`PaceError`](crate::pacing::PaceError), in a box as tower has it.
/// - A 429, a 503 or gRPC's `RESOURCE_EXHAUSTED` that names a wait [pauses](Limiter::pause) the key for
///   so long, at most an hour. That holds back every task, and every process that shares the store.
///   The caller gets that answer as it came; put a retry layer outside this one.
/// - While the store fails, the pace is kept locally, unless the limiter was given
///   [another policy](Limiter::on_store_failure).
/// - Under a quota such as `4 at once`, a call holds its place until the response's body ends.
///
/// The wait is read from `retry-after-ms`, `grpc-retry-pushback-ms` or `Retry-After`, which may be a date.
#[derive(Clone)]
#[must_use]
pub struct PaceLayer(Arc<Config>);

#[derive(Clone)]
struct Config {
    limiter: Limiter,
    key: KeyOf,
    shapes: Vec<Shape>,
    max_wait: Duration,
    is_synced: Arc<AtomicBool>,
}

impl PaceLayer {
    /// Charges each request one unit, all under the key `()`.
    pub fn new(limiter: Limiter) -> Self {
        Self(Arc::new(Config {
            limiter: limiter.with_pauses(),
            key: Arc::new(|_| Key::from(())),
            shapes: Vec::new(),
            max_wait: Duration::from_mins(1),
            is_synced: Arc::default(),
        }))
    }

    /// Counts and pauses by what `key` returns.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("crawl", "1/1s".parse()?);
    /// let for_each_host = weirgate::PaceLayer::new(limiter)
    ///     .key(|request| request.uri.host().unwrap_or_default().to_owned());
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn key<K: Into<Key>>(mut self, key: impl Fn(&Parts) -> K + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.0).key = Arc::new(move |request| key(request).into());
        self
    }

    /// Shapes each request's [`Charge`]: its cost, its plan, or further limits. Each call adds a step.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("their-api", "900/1m".parse()?);
    /// let layer = weirgate::PaceLayer::new(limiter)
    ///     .charge(|request, charge| charge.cost(if request.method == "GET" { 1 } else { 5 }));
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn charge(
        mut self,
        shape: impl Fn(&Parts, Charge) -> Charge + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).shapes.push(Arc::new(shape));
        self
    }

    /// Sets how long a request may wait for its turn: a minute by default.
    ///
    /// ```
    /// # let limiter = weirgate::Limiter::new("their-api", "900/1m".parse()?);
    /// let patient = weirgate::PaceLayer::new(limiter).max_wait(std::time::Duration::MAX);
    /// # Ok::<(), weirgate::Error>(())
    /// ```
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        Arc::make_mut(&mut self.0).max_wait = max_wait;
        self
    }

    /// The request's key, and its turn.
    pub(super) fn enqueue(&self, request: &Parts) -> (Key, Pending<(Decision, Place)>) {
        let Config { limiter, key, shapes, max_wait, is_synced } = &*self.0;
        let mut charge = limiter.charge(key(request));
        for shape in shapes {
            charge = shape(request, charge);
        }
        let key = charge.first_key();
        let turn = charge.pace(*max_wait).hold();
        if is_synced.load(Relaxed) {
            return (key, turn);
        }
        let sync = limiter.registry().sync();
        let is_synced = is_synced.clone();
        let turn = Pending::later(async move {
            select(sync, Delay::new(MAX_SYNC)).await;
            is_synced.store(true, Relaxed);
            turn.await
        });
        (key, turn)
    }

    pub(super) fn limiter(&self) -> &Limiter {
        &self.0.limiter
    }
}

impl<S> Layer<S> for PaceLayer {
    type Service = Pace<S>;

    fn layer(&self, inner: S) -> Pace<S> {
        Pace { inner, layer: self.clone() }
    }
}

impl fmt::Debug for PaceLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PaceLayer").field(&self.0.limiter).finish()
    }
}
