//! A store's settings, and the store that this process has opened with them.

use std::any::Any;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use weirgate::store::{Page, StoreError};
use weirgate::{FileStore, Limiter, MemoryStore, Pending, Registry};
use weirgate_rules::config::{SharedStore, SharedStoreSettings};

use crate::call::Call;
use crate::sync::Lazy;
use crate::{convert, error, logs};

#[pyclass(frozen, module = "weirgate._native")]
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    /// `None` for memory.
    shared: Option<SharedStoreSettings>,
    max_bytes: Option<usize>,
    usage_retention: Option<u32>,
    spool: Option<PathBuf>,
    open: Lazy<Open>,
}

enum Open {
    Memory(MemoryStore),
    Shared(SharedStore),
}

#[pymethods]
impl Store {
    /// `settings` has the key, the argument's name and the value of each setting that was given.
    #[new]
    fn new(
        py: Python<'_>,
        settings: Vec<(String, String, String)>,
        timeout: Option<&Bound<'_, PyAny>>,
        max_bytes: Option<usize>,
        usage_retention: Option<u32>,
        spool: Option<PathBuf>,
    ) -> PyResult<Self> {
        let mut given = Vec::from_iter(
            settings.iter().map(|(key, name, text)| (&**key, &**name, text.clone())),
        );
        let timeout = convert::optional(timeout, convert::duration)?;
        given.extend(
            timeout.map(|time| ("store_timeout", "timeout", format!("{}ms", time.as_millis()))),
        );
        given.extend(max_bytes.map(|bytes| ("max_bytes", "max_bytes", bytes.to_string())));
        let shared = SharedStoreSettings::from_arguments(&given).map_err(error::config)?;
        py.detach(|| shared.iter().try_for_each(SharedStoreSettings::verify))
            .map_err(error::config)?;
        let spool = spool.map(std::path::absolute).transpose()?;
        Ok(Self(Arc::new(Inner { shared, max_bytes, usage_retention, spool, open: Lazy::new() })))
    }

    fn failure(&self) -> PyResult<Option<String>> {
        let Open::Shared(shared) = self.open()? else { return Ok(None) };
        Ok((shared.health)().err().map(|error| error.to_string()))
    }

    fn clear(&self, limiter: String) -> Call {
        let this = self.clone();
        Call::new(async move {
            let cleared = match this.open()? {
                Open::Shared(shared) => (&*shared.store as &dyn Any).downcast_ref::<FileStore>(),
                Open::Memory(_) => None,
            };
            let cleared = cleared
                .ok_or_else(|| error::misuse("only a shared file can be cleared"))?
                .clear(&limiter);
            cleared.await.map_err(error::store)
        })
    }
}

impl Store {
    pub fn is_memory(&self) -> bool {
        self.0.shared.is_none()
    }

    pub fn attach(&self, limiter: Limiter) -> PyResult<Limiter> {
        Ok(match self.open()? {
            Open::Memory(store) => limiter.with_store(store.clone()),
            Open::Shared(shared) => limiter.with_store(shared.store.clone()),
        })
    }

    fn open(&self) -> PyResult<&Open> {
        let Inner { shared, max_bytes, usage_retention, spool, open } = &*self.0;
        open.get_or_build(|| {
            logs::start();
            let opened = match shared {
                Some(settings) => Open::Shared(settings.open().map_err(error::config)?),
                None => {
                    let builder =
                        max_bytes.iter().fold(MemoryStore::builder(), |it, max| it.max_bytes(*max));
                    Open::Memory(builder.build())
                }
            };
            if let Some(parents @ Open::Memory(_)) = open.inherited() {
                copy_records(&parents.registry(), &opened.registry()).map_err(error::store)?;
            }
            usage_retention.iter().for_each(|days| opened.registry().usage().set_retention(*days));
            spool.iter().for_each(|folder| opened.registry().usage().spool_to(folder));
            Ok(opened)
        })
    }
}

impl Open {
    fn registry(&self) -> Registry {
        use weirgate::store::Store as _;

        match self {
            Self::Memory(store) => store.registry(),
            Self::Shared(shared) => shared.store.registry(),
        }
    }
}

/// A child counts by itself, under the bans and overrides that its parent had set up.
fn copy_records(from: &Registry, to: &Registry) -> Result<(), StoreError> {
    let ready = |work| futures_util::FutureExt::now_or_never(work).unwrap_or(Ok(()));
    ready(async {
        for stored in all_pages(|after| from.overrides(None, after)).await? {
            to.set_overrides([stored]).await?;
        }
        for ban in
            all_pages(|after| from.bans(None, after)).await?.iter().filter(|ban| !ban.is_shadow())
        {
            to.ban(ban.limiter(), ban.key(), (!ban.is_permanent()).then(|| ban.ttl())).await?;
        }
        Ok(())
    })
}

pub async fn all_pages<T>(
    page: impl Fn(Option<&str>) -> Pending<Result<Page<T>, StoreError>>,
) -> Result<Vec<T>, StoreError> {
    let (mut items, mut after) = (Vec::new(), None);
    loop {
        let next = page(after.as_deref()).await?;
        items.extend(next.items);
        after = next.next;
        if after.is_none() {
            return Ok(items);
        }
    }
}
