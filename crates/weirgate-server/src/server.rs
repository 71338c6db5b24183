//! The start-up and shutdown that `serve` and `envoy` share.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::Notify;
use weirgate_rules::config::{Config, FileStamp};
use weirgate_rules::engine::reload::{self, Loaded, Source};

use super::admin::Admin;
use super::fd_budget::FdBudget;
use super::gateway::Gateway;
use super::log::Log;
use super::metrics::Metrics;
use super::net::{Handler, Listener, ListenerHandle, Workers};
use super::signals::Signals;
use super::systemd::{self, State};
use super::{fleet, stop};

pub struct Server {
    pub gateway: Arc<Gateway>,
    pub fds: FdBudget,
    workers: Workers,
    hangups: Arc<Notify>,
    public: Vec<ListenerHandle>,
}

impl Server {
    /// `listen` starts the public listeners, and returns their addresses for the log.
    pub fn run(config: Config, listen: impl FnOnce(&mut Self) -> Result<String>) -> Result<()> {
        let log = Log::start(config.settings.log_format)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(Self::serve(config, listen, &log));
        runtime.shutdown_background();
        log.finish();
        result
    }

    async fn serve(
        config: Config,
        listen: impl FnOnce(&mut Self) -> Result<String>,
        log: &Log,
    ) -> Result<()> {
        let settings = config.settings.clone();
        let mut signals = Signals::listen()?;
        let hangups = signals.hangups()?;
        // The soft limit is usually 1,024, whatever the hard one is.
        let descriptors = rlimit::increase_nofile_limit(u64::MAX)
            .context("cannot raise the limit on open files")?;
        let fds = FdBudget::fit(descriptors.try_into().unwrap_or(usize::MAX), &settings);
        let metrics = Metrics::new(log.dropped.clone(), settings.admin.is_some());
        let gateway = Arc::new(Gateway::new(config, metrics, fds.waiting())?);
        let access_log = gateway.access_log.clone();
        signals.on_rotation(move || access_log.iter().for_each(|log| log.reopen()))?;
        gateway.engine.store.await_registry().await;

        tokio::spawn(gateway.engine.clone().upkeep());
        tokio::spawn(fleet::take_part(gateway.clone()));
        let workers = Workers::start(settings.workers)?;
        let admin = settings.admin.map(|address| Listener::bind(address, "--admin")).transpose()?;
        let mut server = Self { gateway, fds, workers, hangups, public: Vec::new() };
        let addresses = listen(&mut server)?;
        let Self { gateway, fds, workers, public, .. } = server;
        announce(&gateway, &addresses, admin.as_ref());
        if let Some(shortfall) = fds.shortfall(&settings) {
            tracing::warn!("{shortfall}");
        }
        let admin = admin.zip(fds.admin).map(|(listener, caps)| {
            let admin = Admin::start(gateway.clone());
            listener.serve(caps, &settings, &workers, || admin.clone())
        });
        admin.iter().for_each(|admin| gateway.metrics.add_listener("admin", admin.gauge()));
        systemd::notify(State::Ready);

        signals.stop().await;
        systemd::notify(State::Stopping);
        tokio::select! {
            () = stop::gracefully(&gateway, public, admin) => {}
            () = signals.stop() => tracing::warn!("stopped by a second signal"),
        }
        gateway.access_log.iter().for_each(|log| log.finish());
        Ok(gateway.engine.store.memory.save().await?)
    }

    /// Each worker gets a `handler` of its own. `name` is the listener's in the metrics.
    pub fn add<H: Handler>(
        &mut self,
        name: &'static str,
        listener: Listener,
        handler: impl Fn() -> H,
    ) {
        let Gateway { engine, metrics, .. } = &*self.gateway;
        let handle = listener.serve(self.fds.public, &engine.started_with, &self.workers, handler);
        metrics.add_listener(name, handle.gauge());
        self.public.push(handle);
    }

    /// Reloads `source` whenever it changes, or one of the files that it has `named`.
    pub fn watch<S: Source>(
        &self,
        source: S,
        named: Vec<FileStamp>,
        load: impl Fn(&S) -> Loaded + Send + 'static,
    ) {
        tokio::spawn(reload::watch(
            self.gateway.engine.clone(),
            source,
            named,
            load,
            self.hangups.clone(),
        ));
    }
}

fn announce(gateway: &Gateway, addresses: &str, admin: Option<&Listener>) {
    let status = match admin {
        Some(admin) => format!("; status page at http://{}", admin.address),
        None => String::new(),
    };
    let saved = match gateway.engine.store.memory.file() {
        Some(file) => format!(" and {}", file.display()),
        None => String::new(),
    };
    let summary = gateway.engine.live().summary();
    tracing::info!(
        "listening {addresses}, enforcing {summary}, in {}{saved}{status}",
        gateway.engine.store
    );
}
