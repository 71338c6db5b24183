//! Connection URLs. The driver reads most of one. This module takes out what libpq and the providers add.

use std::error::Error as _;
use std::fmt;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{ChannelBinding, Host, SslMode, TargetSessionAttrs};

use crate::Error;
use crate::store::remote::{Address, TlsSettings, Verification};

const DEFAULT_PORT: u16 = 5432;
/// Where Linux distributions keep the server's socket, and where other systems do.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];
/// Providers print these for other clients, and they mean nothing here.
const IGNORED: [&str; 13] = [
    "applicationname",
    "client_encoding",
    "connection_limit",
    "currentschema",
    "gssencmode",
    "pgbouncer",
    "pool_timeout",
    "preparethreshold",
    "schema",
    "sslcompression",
    "statement_cache_size",
    "supa",
    "uselibpqcompat",
];
/// The driver reads these.
const PASSED: [&str; 18] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "hostaddr",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_retries",
    "load_balance_hosts",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "target_session_attrs",
    "tcp_user_timeout",
    "user",
];
const ENCODING_ADVICE: &str =
    "in the URL's user and password, write / as %2F, ? as %3F and % as %25";

pub(super) struct Url {
    pub driver: tokio_postgres::Config,
    pub tls: TlsSettings,
    /// Never empty.
    pub addresses: Vec<Address>,
}

/// The rest of `text`, if it starts with PostgreSQL's scheme. SQLAlchemy writes `postgresql+psycopg://`,
/// and Java `jdbc:postgresql://`.
pub(super) fn strip_scheme(text: &str) -> Option<&str> {
    let (scheme, rest) = text.trim().split_once("://")?;
    let name = scheme.split('+').next()?.to_ascii_lowercase();
    matches!(name.trim_start_matches("jdbc:"), "postgres" | "postgresql").then_some(rest)
}

impl Url {
    /// The files in `tls` replace those of the URL. No error quotes the URL, since any part may be a password.
    pub fn parse(text: &str, tls: &TlsSettings) -> Result<Self, Error> {
        let rest = strip_scheme(text)
            .ok_or_else(|| Error::new("the URL must start with postgres:// or postgresql://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        if path.contains('@') {
            return Err(Error::new(ENCODING_ADVICE));
        }
        if path.contains(['&', '=']) {
            return Err(Error::new("the URL's options must follow a ?"));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let login = login.replace('@', "%40") + if login.is_empty() { "" } else { "@" };
        let mut options = Options::default();
        query
            .split('&')
            .filter(|pair| !pair.is_empty())
            .try_for_each(|pair| options.add(pair, query))?;

        let hosts = options.take_over(hosts);
        let url = format!("postgres://{login}{hosts}{path}?{}", options.passed.join("&"));
        let mut driver: tokio_postgres::Config =
            url.parse().map_err(|error: tokio_postgres::Error| {
                let cause = error.source().map(ToString::to_string).unwrap_or_default();
                Error::new(format!("the URL is malformed: {cause}"))
            })?;
        let addresses = addresses(&mut driver)?;
        let (mode, mut tls) = options.tls(tls)?;
        if driver.get_channel_binding() == ChannelBinding::Require {
            tls.verification = tls.verification.max(Verification::Key);
        }
        // The server offers no TLS on its socket, and libpq ignores the mode there.
        let is_local = addresses.iter().all(|address| address.host().is_none());
        driver.ssl_mode(if is_local { SslMode::Disable } else { mode });
        if addresses.len() > 1 {
            driver.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if driver.get_application_name().is_none() {
            driver.application_name("weirgate");
        }
        // Gateways drop a connection that is idle for a few minutes.
        driver.keepalives_idle(driver.get_keepalives_idle().min(Duration::from_secs(60)));
        Ok(Self { driver, tls, addresses })
    }

    /// Whether the traffic leaves this machine.
    pub fn is_remote(&self) -> bool {
        let is_loopback = |host: &str| {
            host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        !self.addresses.iter().filter_map(Address::host).all(is_loopback)
    }
}

/// The servers that the URL names. Without any, it is made to name the local one, as with libpq.
fn addresses(driver: &mut tokio_postgres::Config) -> Result<Vec<Address>, Error> {
    let ports = driver.get_ports().to_vec();
    let port = |at: usize| ports.get(at).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
    let socket = |folder: &Path, at| folder.join(format!(".s.PGSQL.{}", port(at)));
    if driver.get_hosts().is_empty() {
        // TLS needs a name.
        for address in driver.get_hostaddrs().to_vec() {
            driver.host(address.to_string());
        }
    }
    if driver.get_hosts().is_empty() {
        let folder = SOCKET_FOLDERS.into_iter().find(|folder| socket(folder.as_ref(), 0).exists());
        driver.host(folder.unwrap_or(SOCKET_FOLDERS[0]));
    }
    if ports.len() > 1 && ports.len() != driver.get_hosts().len() {
        return Err(Error::new(
            "the URL has more ports than hosts, or fewer; write each as HOST:PORT",
        ));
    }
    let address = |(at, host): (usize, &Host)| match host {
        Host::Tcp(host) => {
            let text = match host.parse() {
                Ok(ip) => SocketAddr::new(ip, port(at)).to_string(),
                Err(_) => format!("{host}:{}", port(at)),
            };
            Address::parse(&text, DEFAULT_PORT).map_err(Error::new)
        }
        #[cfg(unix)]
        Host::Unix(folder) => Ok(Address::Unix(socket(folder, at))),
    };
    driver.get_hosts().iter().enumerate().map(address).collect()
}

/// What follows the `?`.
#[derive(Default)]
struct Options {
    passed: Vec<String>,
    sslmode: Option<String>,
    ca_file: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    /// Whether an option other than `sslmode` asks for a verified certificate.
    is_strict: bool,
}

impl Options {
    fn add(&mut self, pair: &str, query: &str) -> Result<(), Error> {
        let (name, raw) = pair.split_once('=').unwrap_or((pair, ""));
        let name = name.to_ascii_lowercase();
        let value = percent_decode_str(raw).decode_utf8_lossy().into_owned();
        match (&*name, &*value.to_ascii_lowercase()) {
            ("sslrootcert", "system") | ("sslaccept", "strict") | ("ssl", "true") => {
                self.is_strict = true;
            }
            ("ssl", "false") => self.sslmode = Some("disable".into()),
            ("sslmode" | "ssl", mode) => self.sslmode = Some(mode.into()),
            ("sslrootcert", _) => self.ca_file = Some(value.into()),
            ("sslcert", _) => self.certificate = Some(value.into()),
            ("sslkey", _) => self.key = Some(value.into()),
            _ if IGNORED.contains(&&*name) => {}
            _ if PASSED.contains(&&*name) => {
                self.passed.push(format!("{name}={}", raw.replace('@', "%40")));
            }
            // It may be part of a password that has a `?`.
            _ if query.contains('@') || !pair.contains('=') => {
                return Err(Error::new(ENCODING_ADVICE));
            }
            _ => {
                // After a password, a piece of it may follow an `&`.
                let follows_password = self.passed.iter().any(|it| it.starts_with("password="));
                let shown = if follows_password { String::new() } else { format!(" {name:?}") };
                return Err(Error::new(format!(
                    "the URL has an unknown option{shown}; the options are sslmode, sslrootcert, sslcert, sslkey, {}",
                    PASSED.join(", ")
                )));
            }
        }
        Ok(())
    }

    /// Returns the hosts that stay before the path. In libpq the options `host` and `port` replace what is there,
    /// and the driver would add to it.
    fn take_over<'a>(&mut self, hosts: &'a str) -> &'a str {
        let [has_host, has_port] =
            ["host=", "port="].map(|name| self.passed.iter().any(|it| it.starts_with(name)));
        if hosts.contains(',') || !(has_host || has_port || hosts.starts_with(':')) {
            return hosts;
        }
        let (host, port) =
            hosts.rsplit_once(':').filter(|_| !hosts.ends_with(']')).unwrap_or((hosts, ""));
        let host = host.trim_matches(['[', ']']);
        self.passed.extend((!has_host && !host.is_empty()).then(|| format!("host={host}")));
        self.passed.extend((!has_port && !port.is_empty()).then(|| format!("port={port}")));
        ""
    }

    /// The modes mean what they do in libpq. Whoever names an authority gets at least `verify-ca`.
    fn tls(self, given: &TlsSettings) -> Result<(SslMode, TlsSettings), Error> {
        let ca_file = given.ca_file.clone().or(self.ca_file);
        let identity = match (self.certificate, self.key) {
            (None, Some(_)) => return Err(Error::new("sslkey has no effect without sslcert")),
            (certificate, key) => certificate.map(|file| (file.clone(), key.unwrap_or(file))),
        };
        let identity = given.identity.clone().or(identity);
        let has_authority = ca_file.is_some() || self.is_strict;
        let (mode, verification) = match self.sslmode.as_deref() {
            Some("disable" | "no-verify") if has_authority => {
                return Err(Error::new(
                    "this sslmode verifies no certificate; write sslmode=verify-full",
                ));
            }
            Some("disable") if identity.is_some() => {
                return Err(Error::new("a client certificate has no effect with sslmode=disable"));
            }
            Some("disable") => (SslMode::Disable, Verification::Nothing),
            None | Some("allow" | "prefer") if !has_authority => {
                (SslMode::Prefer, Verification::Nothing)
            }
            Some("require" | "no-verify") if !has_authority => {
                (SslMode::Require, Verification::Nothing)
            }
            // The system's authorities sign for anyone, so with those only the name proves anything.
            Some("require" | "verify-ca") if ca_file.is_some() && !self.is_strict => {
                (SslMode::Require, Verification::Authority)
            }
            None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full") => {
                (SslMode::Require, Verification::AuthorityAndName)
            }
            Some(_) => {
                return Err(Error::new(
                    "sslmode must be disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        Ok((mode, TlsSettings { ca_file, identity, verification }))
    }
}

/// Leaves the user and the password out.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = Vec::from_iter(self.addresses.iter().map(Address::to_string)).join(",");
        let database = self.driver.get_dbname().or(self.driver.get_user()).unwrap_or_default();
        match self.addresses[0] {
            Address::Tcp { .. } => write!(f, "postgres://{hosts}/{database}"),
            Address::Unix(_) => write!(f, "postgres:///{database} at {hosts}"),
        }
    }
}
