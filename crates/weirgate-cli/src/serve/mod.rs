//! `weirgate serve`: starting, and stopping without dropping a request.

mod admin;
mod body;
mod gateway;
mod metrics;
mod net;
mod proxy;
mod public;
mod reload;
mod signals;
mod store;

use std::sync::Arc;

use anyhow::Result;

use self::admin::Admin;
use self::gateway::Gateway;
use self::net::{Listener, Workers};
use self::proxy::Proxy;
use self::public::Public;
use self::signals::Signals;
use crate::config::{Config, Flags, LogFormat, RuleFlags, RulesFile, SERVE};

#[derive(clap::Args, Clone)]
pub struct Options {
    #[command(flatten)]
    rules: RuleFlags,
    #[command(flatten)]
    settings: Flags<SERVE>,
}

pub fn run(options: Options) -> Result<()> {
    let options = Options { rules: options.rules.or_variables(), ..options };
    let file = options.rules.read_file()?;
    let config = Config::load(&options.settings, &options.rules, file.as_ref())?;
    let log = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match config.settings.log_format {
        LogFormat::Text => log.init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    // Each connection takes a descriptor, and the usual soft limit is 1,024.
    _ = rlimit::increase_nofile_limit(u64::MAX);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(config, options, file));
    runtime.shutdown_background();
    result
}

async fn serve(config: Config, options: Options, file: Option<RulesFile>) -> Result<()> {
    let (settings, mut signals) = (config.settings.clone(), Signals::listen()?);
    let hangups = signals.hangups()?;
    let public = Listener::bind(settings.listen, settings.limits, "--listen")?;
    let admin = settings
        .admin
        .map(|address| Listener::bind(address, settings.limits, "--admin"))
        .transpose()?;
    let workers = Workers::start(settings.workers)?;
    let gateway = Arc::new(Gateway::new(config)?);
    let proxy = Proxy::new(&settings, &gateway.metrics);

    let role = settings
        .upstream
        .as_ref()
        .map_or(String::new(), |upstream| format!(" in front of {upstream}"));
    let status = admin
        .as_ref()
        .map_or(String::new(), |admin| format!("; status page at http://{}", admin.address));
    let (rules, store) = (gateway.live().summary(), &gateway.store);
    tracing::info!(
        "listening on http://{}{role}, enforcing {rules}, in {store}{status}",
        public.address
    );

    if let Some(listener) = admin {
        let (admin, workers) = (Admin::start(gateway.clone()), workers.clone());
        tokio::spawn(async move { listener.serve(&workers, || admin.clone()).await });
    }
    tokio::spawn(reload::watch(gateway.clone(), options, file, hangups));
    let handler =
        || Arc::new(Public::new(gateway.clone(), proxy.as_ref().map(Proxy::with_own_pool)));
    let connections = public.connections();
    tokio::select! {
        () = public.serve(&workers, handler) => {}
        () = signals.stop() => {}
    }

    gateway.begin_draining();
    tracing::info!("draining {}", crate::text::count(connections.open() as u64, "connection"));
    tokio::select! {
        () = connections.drain() => tracing::info!("stopped"),
        () = tokio::time::sleep(settings.limits.drain_timeout) => tracing::warn!(open = connections.open(), "stopped at drain_timeout"),
        () = signals.stop() => tracing::warn!(open = connections.open(), "stopped by a second signal"),
    }
    Ok(())
}
