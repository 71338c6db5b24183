//! The layer itself.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use tower_layer::Layer;
use weirgate::Limiter;

use super::reloader::{Error, Reloader};
use super::service::RulesService;
use crate::config::{Flags, Purpose};

/// Enforces a rules file on the requests to a service, as `weirgate serve` does in front of one.
///
/// ```
/// use axum::{Router, routing::get};
/// use weirgate_rules::RulesLayer;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("weirgate.toml");
/// std::fs::write(&path, r#"
///     [[rule]]
///     name = "search"
///     path = "/search"
///     limit = "10/1s"
/// "#)?;
///
/// let app: Router = Router::new().route("/search", get("results")).layer(RulesLayer::from_file(&path)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Every kind of rule works, and so do the settings for the store, the clients and the responses. The
/// `WEIRGATE_` variables beat the file. The settings of the command's own server, such as `listen`,
/// `upstream`, `admin` and `access_log`, are left to the command. `weirgate check --layer FILE` validates a
/// file as this layer reads it.
///
/// A change to the file, or to a file that it names, is in force within a second, and counters stay. If the
/// new file has an error, the old rules stay in force, and the log and
/// [`reload_error`](Self::reload_error) say why.
///
/// The peer's address is found as by [`weirgate::RateLimitLayer`], and without one every request gets 500.
/// A handler can take the request's [`Decision`](weirgate::Decision) as an argument, or an `Option` of it
/// where no rule may match. One that upgrades the connection takes the [`Permit`](weirgate::Permit) along,
/// to keep its concurrency slots. The rules settle all costs, so that permit has none to settle.
///
/// Clones share the rules and the counters.
#[derive(Clone)]
#[must_use]
pub struct RulesLayer(Arc<Reloader>);

impl RulesLayer {
    /// Reads the rules at `path`, opens their store, and starts a thread that follows the file.
    ///
    /// With the memory store, bans and quotas of a day or longer are kept in a state file, in the user's state
    /// folder. Only one layer can have that file open. `state_file` in the rules names another, or `"none"`.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is not valid, or a state file is needed and cannot be opened. A store
    /// that is down is no error: the rules' `on_store_failure` applies until it is up.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::with_flags(path.as_ref(), Flags::new(Purpose::Layer))
    }

    /// Like [`from_file`](Self::from_file), with settings that beat those of the file.
    #[doc(hidden)]
    pub fn with_flags(path: &Path, flags: Flags) -> Result<Self, Error> {
        Ok(Self(Arc::new(Reloader::start(path, flags)?)))
    }

    /// A server that has no tokio runtime polls the service in the context of this one.
    #[doc(hidden)]
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.0.runtime
    }

    /// The limiter of the rule that has this name now, to ban a key, give it an override, or read its use.
    ///
    /// Its key is the value that the rule counts by: an address for `ip`, the text of a header or a token, or
    /// a tuple for a key of several parts.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("weirgate.toml");
    /// std::fs::write(&path, "[[rule]]\nname = 'api'\nkey = 'header:X-API-Key'\nlimit = '100/1m'")?;
    /// let layer = weirgate_rules::RulesLayer::from_file(&path)?;
    ///
    /// let api = layer.limiter("api").unwrap();
    /// api.ban("a-leaked-key", Duration::from_hours(24)).wait()?;
    /// assert!(!api.peek("a-leaked-key").wait().is_allowed());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn limiter(&self, rule: &str) -> Option<Limiter> {
        Some(self.0.engine.live().rules.named(rule)?.limiter.clone())
    }

    /// What is wrong with the file, while older rules stay in force because of it. It is for a health check.
    pub fn reload_error(&self) -> Option<String> {
        self.0.engine.reload_error.lock().clone()
    }
}

impl<S> Layer<S> for RulesLayer {
    type Service = RulesService<S>;

    fn layer(&self, inner: S) -> RulesService<S> {
        RulesService { inner, reloader: self.0.clone() }
    }
}

impl fmt::Debug for RulesLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RulesLayer").field(&self.0.engine.started_with.file).finish()
    }
}
