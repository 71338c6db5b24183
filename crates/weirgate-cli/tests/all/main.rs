//! The command, run as a process and reached over real sockets.

mod access_log;
mod admin;
mod application;
mod bans;
mod bodies;
mod browser;
mod capacity;
mod combined_load;
mod command;
mod concurrency;
mod configuration;
mod connect;
mod connections;
mod costs;
mod default_state_file;
mod delays;
mod deny_lists;
#[cfg(feature = "test-deployments")]
mod deployments;
mod docs;
mod envoy;
mod forward_auth;
mod framing;
mod http2;
mod issuer;
mod jwks;
mod jwt;
mod keys;
mod llm_budgets;
mod llm_upstream;
mod log;
mod lookup;
mod lost_data;
mod matching;
mod methods;
mod multi_instance;
mod nginx;
mod overrides;
mod pages;
mod plans;
mod proxy;
mod proxy_protocol;
mod recipes;
mod reload;
mod replay;
mod rules;
mod rules_layer;
#[cfg(feature = "test-sdks")]
mod sdks;
mod serve;
mod shutdown;
mod state_file;
#[cfg(feature = "test-twemproxy")]
mod twemproxy;
mod uploads;
mod upstreams;
