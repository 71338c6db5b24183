//! `weirgate serve`: putting the parts together, and starting them.

mod admin;
mod admission;
mod body;
mod capacity;
mod figures;
mod forward_auth;
mod gateway;
mod inquiry;
mod issuer;
mod log;
mod meter;
mod metrics;
mod net;
mod proxy;
mod public;
mod read_ahead;
mod refusal;
mod reload;
mod room;
mod signals;
mod sparse;
mod stop;
mod store;
mod tokens;

use std::sync::Arc;

use anyhow::{Context, Result};

use self::admin::Admin;
use self::capacity::Capacity;
use self::forward_auth::ForwardAuth;
use self::gateway::Gateway;
use self::log::Log;
use self::metrics::Metrics;
use self::net::{Listener, Workers};
pub use self::proxy::try_upstream;
use self::proxy::{Backend, Proxy};
use self::public::{Public, Role};
use self::signals::Signals;
use crate::config::{Config, Flags, RuleFlags, RulesFile, SERVE, Stamp};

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
    let (config, stamps) =
        Config::load_with_stamps(&options.settings, &options.rules, file.as_ref());
    let config = config?;
    let log = Log::start(config.settings.log_format)?;

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(config, options, file.map(|file| (file, stamps)), &log));
    runtime.shutdown_background();
    log.finish();
    result
}

async fn serve(
    config: Config,
    options: Options,
    file: Option<(RulesFile, Vec<Stamp>)>,
    log: &Log,
) -> Result<()> {
    let settings = config.settings.clone();
    let mut signals = Signals::listen()?;
    let hangups = signals.hangups()?;
    // The soft limit is usually 1,024, whatever the hard one is.
    let descriptors =
        rlimit::increase_nofile_limit(u64::MAX).context("cannot raise the limit on open files")?;
    let capacity = Capacity::fit(descriptors.try_into().unwrap_or(usize::MAX), &settings);
    let gateway =
        Arc::new(Gateway::new(config, Metrics::new(log.dropped.clone()), capacity.waiting())?);
    gateway.store.await_registry().await;
    let workers = Workers::start(settings.workers)?;
    let public = Listener::bind(settings.listen, "--listen")?;
    let admin = settings.admin.map(|address| Listener::bind(address, "--admin")).transpose()?;

    announce(&gateway, &public, admin.as_ref());
    if let Some(shortfall) = capacity.shortfall(&settings) {
        tracing::warn!("{shortfall}");
    }
    if let Some((file, stamps)) = file {
        let load =
            move |file: &_| Config::load_with_stamps(&options.settings, &options.rules, Some(file));
        tokio::spawn(reload::watch(gateway.clone(), file, stamps, load, hangups));
    }
    let admin = admin.zip(capacity.admin).map(|(listener, caps)| {
        let admin = Admin::start(gateway.clone());
        listener.serve(caps, &settings, &workers, || admin.clone())
    });
    let backend = Backend::new(&settings, &gateway.metrics);
    let forward_auth = Arc::new(ForwardAuth::new());
    let public = public.serve(capacity.public, &settings, &workers, || {
        let role = match backend.clone() {
            Some(backend) => Role::Proxy(Proxy::new(backend, capacity.idle, &settings)),
            None => Role::ForwardAuth(forward_auth.clone()),
        };
        Public::new(gateway.clone(), role)
    });

    signals.stop().await;
    tokio::select! {
        () = stop::in_order(&gateway, public, admin) => {}
        () = signals.stop() => tracing::warn!("stopped by a second signal"),
    }
    Ok(gateway.store.memory.save().await?)
}

fn announce(gateway: &Gateway, public: &Listener, admin: Option<&Listener>) {
    let role = match &gateway.started_with.upstream {
        Some(upstream) => format!(" in front of {upstream}"),
        None => String::new(),
    };
    let status = match admin {
        Some(admin) => format!("; status page at http://{}", admin.address),
        None => String::new(),
    };
    let saved = match &gateway.started_with.state_file {
        Some(file) => format!(" and {}", file.display()),
        None => String::new(),
    };
    tracing::info!(
        "listening on http://{}{role}, enforcing {}, in {}{saved}{status}",
        public.address,
        gateway.live().summary(),
        gateway.store
    );
}
