//! A limiter's settings, and the limiter that this process has built from them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{OptionFuture, Shared};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use weirgate::store::StoreError;
use weirgate::{Algorithm, Bans, Capacity, Day, OnStoreFailure, Pending, Quota};

use crate::call::Call;
use crate::decision::Decision;
use crate::store::{Store, all_pages};
use crate::sync::Lazy;
use crate::{convert, error, termination};

#[pyclass(frozen, module = "weirgate._native")]
#[derive(Clone)]
pub struct Limiter(Arc<Inner>);

struct Inner {
    name: String,
    store: Store,
    quotas: Vec<Quota>,
    algorithm: Option<Algorithm>,
    capacity: Option<Capacity>,
    bans: Vec<Duration>,
    on_store_failure: OnStoreFailure,
    lease: Option<Duration>,
    shadow: bool,
    records_usage: bool,
    built: Lazy<Built>,
}

pub struct Built {
    pub limiter: weirgate::Limiter,
    /// Ends when the counters and the usage record agree.
    reconciled: Option<Shared<Pending<()>>>,
}

type Argument<'a, 'py> = Option<&'a Bound<'py, PyAny>>;
/// The client, its digest, the day, the model, the requests, the units and the billionths of a dollar.
type UsageRow = (String, String, String, Option<String>, i64, i64, i64);

#[pymethods]
impl Limiter {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        name: String,
        limit: Argument<'_, '_>,
        store: &Store,
        algorithm: Option<&str>,
        capacity: Option<&str>,
        ban: Vec<Bound<'_, PyAny>>,
        on_store_failure: &str,
        lease: Argument<'_, '_>,
        shadow: bool,
        record_usage: Option<bool>,
    ) -> PyResult<Self> {
        let algorithm = algorithm.map(convert::parse).transpose()?;
        let quotas = convert::optional(limit, |limit| convert::quotas(limit, algorithm))?
            .unwrap_or_default();
        if quotas.is_empty() && capacity.is_none() {
            return Err(error::config(
                "give a name and a limit, as in Limiter(\"api\", \"100/1m\", store=...)",
            ));
        }
        if !ban.is_empty() && !quotas.iter().any(Quota::can_earn_ban) {
            return Err(error::config(
                "ban needs a quota of up to a day; running out of any other earns no ban",
            ));
        }
        Ok(Self(Arc::new(Inner {
            name,
            store: store.clone(),
            algorithm,
            capacity: capacity.map(convert::parse).transpose()?,
            bans: ban.iter().map(convert::duration).collect::<PyResult<_>>()?,
            on_store_failure: convert::parse(on_store_failure)?,
            lease: convert::optional(lease, convert::duration)?,
            shadow,
            records_usage: record_usage.unwrap_or_else(|| quotas.iter().any(Quota::is_billable)),
            quotas,
            built: Lazy::new(),
        })))
    }

    /// The plain check. Memory gives its decision at once, and keeps the GIL. Any other store gives a call.
    fn check(
        &self,
        py: Python<'_>,
        key: &Bound<'_, PyAny>,
        cost: Argument<'_, '_>,
    ) -> PyResult<Py<PyAny>> {
        let (key, cost) = (convert::key(key)?, convert::optional(cost, convert::cost)?);
        let check = move |limiter: &weirgate::Limiter| match cost {
            Some(cost) => limiter.charge(key).cost(cost).check(),
            None => limiter.check(key),
        };
        let Some(built) = self.0.built.get().filter(|_| self.0.store.is_memory()) else {
            return self
                .call(move |limiter| check(&limiter).map(Decision::checked))
                .into_py_any(py);
        };
        match check(&built.limiter).now() {
            Ok(decision) => Decision::checked(decision)?.into_py_any(py),
            Err(later) => Call::new(later.map(Decision::checked)).into_py_any(py),
        }
    }

    fn peek(&self, key: &Bound<'_, PyAny>) -> PyResult<Call> {
        let key = convert::key(key)?;
        Ok(self.call(move |limiter| limiter.peek(key).map(|decision| Ok(Decision(decision)))))
    }

    fn reset(&self, key: &Bound<'_, PyAny>) -> PyResult<Call> {
        let key = convert::key(key)?;
        Ok(self.call(move |limiter| limiter.reset(key).map(done)))
    }

    fn ban(&self, key: &Bound<'_, PyAny>, ttl: Argument<'_, '_>) -> PyResult<Call> {
        let (key, ttl) = (convert::key(key)?, convert::optional(ttl, convert::duration)?);
        Ok(self.call(move |limiter| limiter.ban(key, ttl).map(done)))
    }

    fn remove_ban(&self, key: &Bound<'_, PyAny>) -> PyResult<Call> {
        let key = convert::key(key)?;
        Ok(self.call(move |limiter| limiter.remove_ban(key).map(|it| it.map_err(error::store))))
    }

    fn pause(&self, key: &Bound<'_, PyAny>, time: &Bound<'_, PyAny>) -> PyResult<Call> {
        let (key, time) = (convert::key(key)?, convert::duration(time)?);
        Ok(self.call(move |limiter| limiter.pause(key, time).map(done)))
    }

    fn set_override(
        &self,
        key: &Bound<'_, PyAny>,
        limit: &Bound<'_, PyAny>,
        ttl: Argument<'_, '_>,
    ) -> PyResult<Call> {
        let (key, quotas) = (convert::key(key)?, self.quotas_of(limit)?);
        let ttl = convert::optional(ttl, convert::duration)?;
        Ok(self.call(move |limiter| limiter.set_override(key, quotas, ttl).map(done)))
    }

    fn remove_override(&self, key: &Bound<'_, PyAny>) -> PyResult<Call> {
        let key = convert::key(key)?;
        Ok(self
            .call(move |limiter| limiter.remove_override(key).map(|it| it.map_err(error::store))))
    }

    /// Each has the client, its digest, its offences and the seconds left.
    fn bans(&self) -> Call {
        self.call(async |limiter| {
            let bans =
                all_pages(|after| limiter.registry().bans(Some(limiter.name()), after)).await;
            Ok(Vec::from_iter(bans.map_err(error::store)?.iter().map(|ban| {
                let ttl = (!ban.is_permanent()).then(|| ban.ttl().as_secs_f64());
                (ban.client(), hex::encode(ban.key().digest()), ban.offences(), ttl)
            })))
        })
    }

    /// Each has the client, its digest, its quotas and the seconds left.
    fn overrides(&self) -> Call {
        self.call(async |limiter| {
            let all =
                all_pages(|after| limiter.registry().overrides(Some(limiter.name()), after)).await;
            Ok(Vec::from_iter(all.map_err(error::store)?.iter().map(|it| {
                let quotas = Vec::from_iter(it.quotas().iter().map(Quota::to_string));
                (
                    it.client(),
                    hex::encode(it.key().digest()),
                    quotas,
                    it.ttl().map(|ttl| ttl.as_secs_f64()),
                )
            })))
        })
    }

    /// `key` is empty for all keys, so that `None` stays an error.
    fn usage(
        &self,
        key: Vec<Bound<'_, PyAny>>,
        first: Option<&str>,
        last: Option<&str>,
    ) -> PyResult<Call> {
        let key = convert::optional(key.first(), convert::key)?;
        let days = first.map_or(Ok(Day::MIN), convert::parse)?
            ..=last.map_or(Ok(Day::MAX), convert::parse)?;
        let records_usage = self.0.records_usage;
        Ok(self.call(async move |limiter| {
            let record = limiter.registry().usage();
            let usage = match key {
                Some(key) => record.read_key(limiter.name(), key, days),
                None => record.read(limiter.name(), days),
            };
            let usage = usage.await.map_err(error::store)?;
            if usage.is_empty() && !records_usage {
                return Err(error::misuse(
                    "this limiter keeps no usage record; give it record_usage=True",
                ));
            }
            Ok(Vec::from_iter(usage.iter().map(|it| -> UsageRow {
                let model = it.model.as_deref().map(Into::into);
                (
                    it.client(),
                    hex::encode(it.id),
                    it.day.to_string(),
                    model,
                    it.requests,
                    it.units,
                    it.nanodollars,
                )
            })))
        }))
    }
}

pub fn done(result: Result<(), StoreError>) -> PyResult<Option<bool>> {
    result.map(|()| None).map_err(error::store)
}

impl Limiter {
    pub fn quotas_of(&self, limit: &Bound<'_, PyAny>) -> PyResult<Vec<Quota>> {
        convert::quotas(limit, self.0.algorithm)
    }

    fn call<T, F>(&self, work: impl FnOnce(weirgate::Limiter) -> F + Send + 'static) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = PyResult<T>> + Send,
    {
        let this = self.clone();
        Call::new(async move { work(this.built()?.ready().await.clone()).await })
    }

    pub fn built(&self) -> PyResult<&Built> {
        let it = &*self.0;
        it.built.get_or_build(|| {
            let first = it.quotas.first().copied().unwrap_or(Quota::UNLIMITED);
            let mut limiter = it.store.attach(weirgate::Limiter::new(&it.name, first))?;
            limiter =
                it.quotas.iter().skip(1).copied().fold(limiter, weirgate::Limiter::with_quota);
            limiter = it.capacity.into_iter().fold(limiter, weirgate::Limiter::with_capacity);
            limiter = it.lease.into_iter().fold(limiter, weirgate::Limiter::with_lease);
            limiter = limiter.on_store_failure(it.on_store_failure).with_shadow(it.shadow);
            if !it.bans.is_empty() {
                limiter = limiter.with_bans(Bans::new(it.bans.clone()));
            }
            if !it.records_usage {
                return Ok(Built { limiter, reconciled: None });
            }
            limiter = limiter.with_usage_record();
            termination::flush_on_sigterm();
            // If the store is down, the next start tries again.
            let reconciled = Some(limiter.reconcile_usage().map(drop).shared());
            Ok(Built { limiter, reconciled })
        })
    }
}

impl Built {
    pub fn reconciled(&self) -> impl Future<Output = Option<()>> + use<> {
        OptionFuture::from(self.reconciled.as_ref().filter(|it| it.peek().is_none()).cloned())
    }

    pub async fn ready(&self) -> &weirgate::Limiter {
        self.reconciled().await;
        &self.limiter
    }
}
