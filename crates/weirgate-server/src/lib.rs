//! The servers of the `weirgate` command: the gateway, forward auth, the admin API and Envoy's service.
//!
//! Only that command uses this crate, so its API may change in any release.

#![doc(hidden)]
#![allow(missing_debug_implementations, reason = "settings hold secrets")]

mod access_line;
mod access_log;
mod admin;
mod context;
mod envoy;
mod fd_budget;
mod fleet;
mod forward_auth;
mod gateway;
mod grpc;
mod instruments;
mod log;
mod log_writer;
mod measured_store;
mod metrics;
mod net;
mod proxy;
mod public;
mod request_log;
mod server;
mod signals;
mod stop;
mod systemd;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use weirgate_rules::config::{Config, Flags, Folder, RuleFlags};

use self::forward_auth::ForwardAuth;
use self::net::Listener;
pub use self::net::proxy_protocol;
pub use self::proxy::http1::response as upstream_response;
pub use self::proxy::probe_upstream;
use self::proxy::{Backend, Proxy};
use self::public::{Public, Role};
use self::server::Server;

/// Runs `weirgate serve` until a signal stops it.
pub fn serve(flags: Flags, rules: RuleFlags) -> Result<()> {
    let file = rules.read_file()?;
    let (config, stamps) = Config::load_with_stamps(&flags, &rules, file.as_ref());
    Server::run(config?, |server| {
        let gateway = server.gateway.clone();
        let settings = &gateway.engine.started_with;
        let listener = Listener::bind(settings.listen, "--listen")?;
        let role = settings.upstream.as_ref().map(|upstream| format!(" in front of {upstream}"));
        let addresses = format!("on http://{}{}", listener.address, role.unwrap_or_default());

        let backend = Backend::new(settings, &gateway.metrics);
        let forward_auth = Arc::new(ForwardAuth::new());
        let max_idle = server.fds.idle;
        server.add("public", listener, || {
            let role = match backend.clone() {
                Some(backend) => Role::Proxy(Proxy::new(backend, max_idle, settings).into()),
                None => Role::ForwardAuth(forward_auth.clone()),
            };
            Public::new(gateway.clone(), role)
        });
        if let Some(file) = file {
            server.watch(file, stamps, move |file| {
                Config::load_with_stamps(&flags, &rules, Some(file))
            });
        }
        Ok(addresses)
    })
}

/// Runs `weirgate envoy` with the files at `config`, until a signal stops it.
pub fn serve_envoy(flags: Flags, config: &Path) -> Result<()> {
    let folder = Folder::read(config)?;
    Server::run(Config::load_envoy(&flags, &folder)?, |server| {
        let gateway = server.gateway.clone();
        let settings = &gateway.engine.started_with;
        let address = settings.envoy.grpc_listen.context("there is no --grpc-listen")?;
        let grpc = Listener::bind(address, "--grpc-listen")?;
        let json = Listener::bind(settings.listen, "--listen")?;
        let addresses =
            format!("for Envoy on {}, and on http://{}/json", grpc.address, json.address);

        server.add("grpc", grpc, || envoy::Grpc(envoy::Service::new(&gateway)));
        server.add("public", json, || envoy::Json(envoy::Service::new(&gateway)));
        server.watch(folder, Vec::new(), move |folder| {
            (Config::load_envoy(&flags, folder), Vec::new())
        });
        Ok(addresses)
    })
}
