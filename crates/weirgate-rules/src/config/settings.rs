//! The settings, typed and checked against each other.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, StatusCode};
use rustls::ClientConfig;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use weirgate::OnStoreFailure;
use weirgate::http::{Clients, Headers, Network};

use super::catalog::{Purpose, SETTINGS};
use super::error::ConfigError;
use super::file::read_text;
use super::files::Files;
use super::notify::Notify;
use super::store::SharedStoreSettings;
use super::table::Table;
use super::upstream::{HostHeader, Protocol, Upstream};
use super::values::{
    Address, Days, ForwardAuthHeaders, Lease, LogFormat, LogTarget, Number, Origin, Size,
    StateFile, Time, TimeOrZero,
};
use crate::web::client::tls_trusting;

const BILLION: u64 = 1_000_000_000;
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const TIB: u64 = 1 << 40;

/// The largest request that Anthropic's API accepts.
const MAX_PROMPT_SIZE: usize = 32 << 20;
const MAX_PROMPT_MEMORY: usize = 256 << 20;

#[derive(Clone)]
pub struct Settings {
    pub purpose: Purpose,
    /// The path of the rules file, if there is one.
    pub file: Option<PathBuf>,
    pub listen: SocketAddr,
    pub proxy_protocol: bool,
    pub upstream: Option<Upstream>,
    pub upstream_tls: Option<Arc<ClientConfig>>,
    pub admin: Option<SocketAddr>,
    pub admin_token: Option<String>,
    pub log_format: LogFormat,
    pub access_log: Option<LogTarget>,
    pub workers: usize,
    pub envoy: EnvoySettings,

    /// `None` for the memory store.
    pub store: Option<SharedStoreSettings>,
    pub on_store_failure: OnStoreFailure,
    pub state_file: StateFile,
    pub lease: Duration,
    pub ban_memory: Duration,
    pub max_keys: usize,
    pub max_bytes: usize,
    /// In days.
    pub usage_retention: u32,
    pub usage_max_clients: u32,
    pub notify: Option<Notify>,

    pub clients: Clients,
    pub client_ip_header: HeaderName,
    pub ipv6_prefix: u8,
    pub has_proxies: bool,
    pub forward_auth_headers: ForwardAuthHeaders,

    pub headers: Headers,
    pub cors_origins: Vec<Origin>,
    pub refusal_status: Option<StatusCode>,

    pub limits: Limits,
    /// The settings as text, to find what a reload changes.
    pub(super) written: Table,
}

/// The settings that only `weirgate envoy` has.
#[derive(Clone, Copy)]
pub struct EnvoySettings {
    /// `None` in any other command.
    pub grpc_listen: Option<SocketAddr>,
    pub merge_domains: bool,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub dynamic_metadata: bool,
    pub limit_headers: bool,
}

/// The caps and timeouts that keep clients from exhausting the server.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_connections: usize,
    pub max_streams: usize,
    pub max_header_size: usize,
    pub max_body_size: usize,
    /// `max_body_size` for a request to a language model, which may hold images.
    max_prompt_size: usize,
    pub max_body_memory: usize,
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub upstream_timeout: Duration,
    pub upstream_idle_timeout: Duration,
    pub discard_timeout: Duration,
    pub max_discard_size: u64,
    pub drain_delay: Duration,
    pub drain_timeout: Duration,
}

impl Limits {
    /// The largest body that is read for a rule.
    pub fn max_size(&self, is_for_model: bool) -> usize {
        if is_for_model { self.max_prompt_size } else { self.max_body_size }
    }
}

impl Settings {
    pub(super) fn read(
        table: Table,
        purpose: Purpose,
        files: &Files<'_>,
    ) -> Result<Self, ConfigError> {
        let time = |key| Ok(table.required::<Time>(key)?.0);
        let count = |key| Ok(table.required::<Number<1, BILLION>>(key)?.0 as usize);
        let path = |key| files.path(&table, key);

        let proxies: Vec<Network> = table.list("trusted_proxies")?;
        let client_ip_header: HeaderName = table.required("client_ip_header")?;
        let ipv6_prefix = table.required::<Number<0, 128>>("ipv6_prefix")?.0 as u8;
        let clients = Clients::new().header(client_ip_header.as_str()).ipv6_prefix(ipv6_prefix);

        let max_bytes = table.required::<Size<MIB, TIB>>("max_bytes")?.0;
        let max_body_size = table.required::<Size<KIB, GIB>>("max_body_size")?.0 as usize;
        let max_body_memory = match table.required::<Size<KIB, TIB>>("max_body_memory")?.0 as usize
        {
            memory if memory < max_body_size && table.has("max_body_memory") => {
                return Err(table.error("max_body_memory", "this is less than max_body_size"));
            }
            memory => memory.max(max_body_size),
        };
        let token = std::env::var("WEIRGATE_ADMIN_TOKEN").ok().map(|token| token.trim().to_owned());
        let refusal_status = table.one::<Number<400, 599>>("refusal_status")?;
        let host_header = table.one::<HostHeader>("upstream_host")?;
        let upstream = table.one("upstream")?.map(|upstream: Upstream| Upstream {
            host_header: host_header.map_or(upstream.host_header, |host| host.0),
            socket: upstream.socket.map(|path| files.start_of(&table, "upstream").join(path)),
            ..upstream
        });
        let ca_file = path("upstream_ca")?;
        let is_https = upstream.as_ref().is_some_and(|url| url.protocol == Protocol::Https);
        let upstream_tls = is_https.then(|| tls(ca_file.as_deref()));
        let unreadable = |error| {
            table.error(
                "upstream_ca",
                format!("cannot read the upstream's CA certificates: {error}"),
            )
        };
        let settings = Self {
            purpose,
            file: None,
            listen: table.required::<Address>("listen")?.0,
            proxy_protocol: table.is_on("proxy_protocol")?,
            upstream,
            upstream_tls: upstream_tls.transpose().map_err(unreadable)?,
            admin: table.one::<Address>("admin")?.map(|address| address.0),
            admin_token: secret(&table, "admin_token_file", files)?
                .or(token.filter(|token| !token.is_empty())),
            log_format: table.required("log_format")?,
            access_log: access_log(&table, files)?,
            envoy: envoy(&table, purpose)?,
            workers: match table.one::<Number<1, 1024>>("workers")? {
                Some(workers) => workers.0 as usize,
                None => std::thread::available_parallelism().map_or(1, usize::from),
            },
            store: SharedStoreSettings::read(
                secret(&table, "store_file", files)?.unwrap_or(table.required("store")?),
                &table,
                files,
            )?,
            on_store_failure: table.required("on_store_failure")?,
            state_file: state_file(&table, files)?,
            lease: table.required::<Lease>("lease")?.0,
            ban_memory: table.required::<TimeOrZero>("ban_memory")?.0,
            max_keys: count("max_keys")?,
            max_bytes: usize::try_from(max_bytes).unwrap_or(usize::MAX),
            usage_retention: table.required::<Days>("usage_retention")?.0,
            usage_max_clients: count("usage_max_clients")? as u32,
            notify: None,
            has_proxies: !proxies.is_empty(),
            clients: proxies.into_iter().fold(clients, Clients::trust),
            client_ip_header,
            ipv6_prefix,
            forward_auth_headers: table.one("forward_auth_headers")?.unwrap_or_default(),
            headers: table.required("headers")?,
            cors_origins: table.list("cors_origins")?,
            refusal_status: refusal_status
                .and_then(|status| StatusCode::from_u16(status.0 as u16).ok()),
            limits: Limits {
                max_connections: count("max_connections")?,
                max_streams: count("max_streams")?,
                max_header_size: table.required::<Size<{ 8 * KIB }, MIB>>("max_header_size")?.0
                    as usize,
                max_body_size,
                max_prompt_size: match table.has("max_body_size") {
                    true => max_body_size,
                    false => max_body_memory.min(MAX_PROMPT_SIZE),
                },
                max_body_memory,
                header_timeout: time("header_timeout")?,
                idle_timeout: time("idle_timeout")?,
                upstream_timeout: time("upstream_timeout")?,
                upstream_idle_timeout: table.required::<TimeOrZero>("upstream_idle_timeout")?.0,
                discard_timeout: time("discard_timeout")?,
                max_discard_size: table.required::<Size<KIB, TIB>>("max_discard_size")?.0,
                drain_delay: table.required::<TimeOrZero>("drain_delay")?.0,
                drain_timeout: time("drain_timeout")?,
            },
            written: table,
        };
        if !matches!(purpose, Purpose::Replay | Purpose::Data) {
            settings.check()?;
        }
        Ok(settings)
    }

    /// Whether requests pass through this process, which then sees their bodies, their responses and their
    /// ends. Under forward auth and Envoy's service they do not.
    pub fn sees_responses(&self) -> bool {
        self.upstream.is_some() || self.purpose == Purpose::Layer
    }

    /// Raises the default of `max_body_memory`, since requests to a model are large and are held for long.
    pub(super) fn raise_body_memory_for_models(&mut self) {
        if !self.written.has("max_body_memory") {
            self.limits.max_body_memory = self.limits.max_body_memory.max(MAX_PROMPT_MEMORY);
        }
    }

    fn check(&self) -> Result<(), ConfigError> {
        let table = &self.written;
        if !self.has_proxies {
            table.forbid(
                &["client_ip_header"],
                "without trusted_proxies; list the proxies that write it",
            )?;
        }
        if self.proxy_protocol && !self.has_proxies {
            let why = "without trusted_proxies; list the proxies that send the header";
            table.forbid(&["proxy_protocol"], why)?;
        }
        if self.upstream_tls.is_none() {
            table.forbid(&["upstream_ca"], "without an https upstream")?;
        }
        if self.envoy.grpc_listen.is_some_and(|grpc| grpc == self.listen && grpc.port() != 0) {
            let key = if table.has("grpc_listen") { "grpc_listen" } else { "listen" };
            return Err(table.error(key, "--grpc-listen and --listen need an address each"));
        }
        if !self.sees_responses() && self.envoy.grpc_listen.is_none() {
            table.forbid(
                &[
                    "upstream_host",
                    "upstream_timeout",
                    "upstream_idle_timeout",
                    "max_body_size",
                    "max_body_memory",
                ],
                "without an upstream",
            )?;
        } else {
            table.forbid(
                &["forward_auth_headers"],
                "with an upstream, where the rules see each request itself",
            )?;
        }
        if !self.has_proxies && self.forward_auth_headers != ForwardAuthHeaders::None {
            table.forbid(
                &["forward_auth_headers"],
                "without trusted_proxies; list the proxies that ask",
            )?;
        }
        if self
            .upstream
            .as_ref()
            .is_some_and(|upstream| upstream.authority == *self.listen.to_string())
        {
            return Err(table.error(
                "upstream",
                "this is the address that weirgate listens on; change one of them",
            ));
        }
        if self.store.is_some() && self.state_file != StateFile::None {
            table.forbid(&["state_file"], "with a shared store, which keeps the state itself")?;
        }
        match self.admin {
            None => table.forbid(&["admin_token_file"], "without an admin address"),
            Some(admin) if !admin.ip().to_canonical().is_loopback() && self.admin_token.is_none() => {
                Err(table.error("admin", "an address beyond loopback needs a token; set WEIRGATE_ADMIN_TOKEN or admin_token_file"))
            }
            Some(_) => Ok(()),
        }
    }

    /// Whether the store was chosen, also if that is memory.
    pub fn names_store(&self) -> bool {
        self.written.has("store") || self.written.has("store_file")
    }

    fn store_url(&self) -> Option<&str> {
        self.store.as_ref().map(|store| &*store.url)
    }

    /// The settings that differ in `new`, and that only a restart applies.
    pub fn needing_restart(&self, new: &Self) -> Vec<&'static str> {
        let written = |settings: &Self, key| settings.written.list::<String>(key).ok();
        let differs = |key| match key {
            "store_file" => self.store_url() != new.store_url() && new.written.has(key),
            "admin_token_file" => self.admin_token != new.admin_token,
            _ => written(self, key) != written(new, key),
        };
        SETTINGS
            .iter()
            .filter(|setting| !setting.reloads())
            .map(|setting| setting.key)
            .filter(|key| differs(key))
            .collect()
    }
}

fn envoy(table: &Table, purpose: Purpose) -> Result<EnvoySettings, ConfigError> {
    let grpc_listen = table.required::<Address>("grpc_listen")?.0;
    Ok(EnvoySettings {
        grpc_listen: (purpose == Purpose::Envoy).then_some(grpc_listen),
        merge_domains: table.is_on("merge_domains")?,
        shadow_mode: table.is_on("shadow_mode")?,
        quota_mode: table.is_on("quota_mode")?,
        dynamic_metadata: table.is_on("dynamic_metadata")?,
        limit_headers: table.is_on("limit_headers")?,
    })
}

fn access_log(table: &Table, files: &Files<'_>) -> Result<Option<LogTarget>, ConfigError> {
    match &*table.required::<String>("access_log")?.to_lowercase() {
        "off" | "false" => Ok(None),
        "stdout" | "-" | "/dev/stdout" => Ok(Some(LogTarget::StandardOutput)),
        "" | "on" | "true" | "stderr" | "json" => {
            Err(table.error("access_log", "write the path of a file, stdout or off"))
        }
        _ => Ok(files.path(table, "access_log")?.map(LogTarget::File)),
    }
}

fn state_file(table: &Table, files: &Files<'_>) -> Result<StateFile, ConfigError> {
    match table.one::<String>("state_file")?.map(|text| text.to_lowercase()).as_deref() {
        Some("none" | "off" | "false") => Ok(StateFile::None),
        Some("" | "on" | "true") => {
            Err(table.error("state_file", "write the path of a file, or none"))
        }
        _ => Ok(files.path(table, "state_file")?.map_or(StateFile::Default, StateFile::At)),
    }
}

fn secret(table: &Table, key: &str, files: &Files<'_>) -> Result<Option<String>, ConfigError> {
    let Some(path) = files.path(table, key)? else { return Ok(None) };
    match read_text(&path).map_err(|error| table.error(key, error))?.trim() {
        "" => Err(table.error(key, format!("{} is empty", path.display()))),
        text => Ok(Some(text.into())),
    }
}

pub(super) fn tls(ca_file: Option<&Path>) -> Result<Arc<ClientConfig>, Box<dyn std::error::Error>> {
    let mut roots = rustls::RootCertStore::empty();
    let (usable, _) = roots.add_parsable_certificates(match ca_file {
        Some(file) => CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if usable == 0 {
        return Err("none found".into());
    }
    Ok(tls_trusting(roots))
}
