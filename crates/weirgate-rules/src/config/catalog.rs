//! Every setting, once: its flag, its variable and its file key.

use self::Section::{Clients, Connections, Envoy, Responses, Server, Store};
use super::error::UserError;
use super::table::{Assignment, Table};

/// What the settings are read for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Serve,
    Replay,
    Envoy,
    /// `RulesLayer`, in an application that has its own listener.
    Layer,
    /// `check` takes the flags of both servers.
    Check,
    /// `usage`, `export` and `import`, which only reach the store.
    Data,
}

impl Purpose {
    /// The settings that have an effect for this purpose.
    pub fn settings(self) -> impl Iterator<Item = &'static Setting> {
        SETTINGS.iter().filter(move |setting| setting.serves(self))
    }
}

/// A group of settings, which has a heading in the help.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Server,
    Store,
    Clients,
    Responses,
    Connections,
    Envoy,
}

pub struct Setting {
    /// The key in the file. In capitals after `WEIRGATE_`, it is the variable.
    pub key: &'static str,
    /// A list has a flag in the singular. Other flags are the key with dashes.
    repeated_flag: Option<&'static str>,
    value: &'static str,
    default: Option<&'static str>,
    section: Section,
    help: &'static str,
}

const fn setting(
    section: Section,
    key: &'static str,
    value: &'static str,
    help: &'static str,
) -> Setting {
    Setting { key, repeated_flag: None, value, default: None, section, help }
}

impl Setting {
    const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    const fn repeated(self, flag: &'static str) -> Self {
        Self { repeated_flag: Some(flag), ..self }
    }

    pub fn heading(&self) -> &'static str {
        match self.section {
            Server => "Server",
            Store => "Store",
            Clients => "Clients",
            Responses => "Responses",
            Connections => "Connections",
            Envoy => "Envoy",
        }
    }

    /// Whether a reload applies a change.
    pub fn reloads(&self) -> bool {
        matches!(self.section, Clients | Responses)
            || ["on_store_failure", "lease", "ban_memory", "usage_retention", "usage_max_clients"]
                .contains(&self.key)
    }

    fn serves(&self, purpose: Purpose) -> bool {
        match purpose {
            Purpose::Serve => self.section != Envoy,
            Purpose::Replay if self.section == Clients => self.key != "forward_auth_headers",
            Purpose::Replay => ["max_keys", "ban_memory"].contains(&self.key),
            Purpose::Envoy if self.section == Clients => self.key == "ipv6_prefix",
            Purpose::Envoy => {
                self.section != Responses && !ONLY_FOR_THE_GATEWAY.contains(&self.key)
            }
            Purpose::Layer => match self.section {
                Clients => self.key != "forward_auth_headers",
                Connections => {
                    ["max_body_size", "max_body_memory", "upstream_timeout"].contains(&self.key)
                }
                Store | Responses => true,
                Server | Envoy => false,
            },
            Purpose::Check => true,
            Purpose::Data => {
                let starts =
                    ["listen", "admin", "store", "state_file", "usage_", "max_keys", "max_bytes"];
                starts.iter().any(|start| self.key.starts_with(start))
            }
        }
    }

    pub fn default(&self, purpose: Purpose) -> Option<&'static str> {
        match (purpose, self.key) {
            // envoyproxy/ratelimit counts each address separately.
            (Purpose::Envoy, "ipv6_prefix") => Some("128"),
            _ => self.default,
        }
    }

    pub fn help(&self, purpose: Purpose) -> &'static str {
        match (purpose, self.key) {
            (Purpose::Data, "listen") => {
                "The address of the instance, by which its default state file is named"
            }
            (Purpose::Data, "admin") => "The admin address of a running instance to ask",
            (Purpose::Envoy, "listen") => "Where to serve /json and /healthcheck",
            (Purpose::Envoy, "max_body_size") => "The largest request",
            (Purpose::Envoy, "max_body_memory") => {
                "The most memory for all large requests together"
            }
            _ => self.help,
        }
    }

    pub fn is_list(&self) -> bool {
        self.repeated_flag.is_some()
    }

    /// What the flag's value is called in the help. A switch takes none.
    pub fn value_name(&self) -> Option<&'static str> {
        Some(self.value).filter(|&value| value != SWITCH)
    }

    pub fn flag(&self) -> String {
        self.repeated_flag.map_or_else(|| self.key.replace('_', "-"), str::to_owned)
    }

    fn assignment(&self, source: &str, texts: &[String]) -> Assignment {
        if self.repeated_flag.is_none() {
            return Assignment::given(self.key, source, texts);
        }
        let items =
            texts.iter().flat_map(|text| text.split(',')).filter(|item| !item.trim().is_empty());
        Assignment::given(self.key, source, &items.map(str::to_owned).collect::<Vec<_>>())
    }

    fn variable(&self) -> Option<Assignment> {
        [self.key, &self.flag()].into_iter().find_map(|name| {
            let name = format!("WEIRGATE_{}", name.replace('-', "_").to_uppercase());
            let text = std::env::var(&name).ok().filter(|text| !text.is_empty())?;
            Some(self.assignment(&name, &[text]))
        })
    }
}

/// The settings that a rules file can have.
pub(super) fn file_keys() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().filter(|setting| setting.serves(Purpose::Serve)).map(|setting| setting.key)
}

/// Advice for a key that is in the wrong table. TOML puts every line after `[[rule]]` into that rule, which
/// surprises people.
pub(super) fn misplaced_key_hint(key: &str) -> Option<&'static str> {
    if file_keys().any(|known| known == key) {
        Some("it is a setting, so move it above the first [[rule]] or [jwt]")
    } else if key == "ipv4_prefix" {
        Some("a rule counts a network as one client with key = \"ip/24\"")
    } else if key == "delay" {
        Some("a rule lets requests wait with max_delay")
    } else if key == "weight" {
        Some("it belongs in a tier, as in tiers.pro = { weight = 4, keys = […] }")
    } else if key == "shared" {
        Some("it belongs in a tier, as in tiers.team = { limit = \"…\", shared = true }")
    } else if ["jwks_url", "jwks_file", "secret_file", "issuer", "audience"].contains(&key) {
        Some("it belongs under a [jwt] line")
    } else if ["name", "limit", "capacity", "path", "key"].contains(&key) {
        Some("it belongs directly under a [[rule]] line")
    } else {
        None
    }
}

/// The value of a setting whose flag takes none, and means `true`.
const SWITCH: &str = "BOOL";

/// Settings that `weirgate envoy` lacks, although it has others of their sections.
const ONLY_FOR_THE_GATEWAY: [&str; 13] = [
    "usage_retention",
    "usage_max_clients",
    "upstream",
    "upstream_host",
    "upstream_ca",
    "access_log",
    "proxy_protocol",
    "lease",
    "ban_memory",
    "upstream_timeout",
    "upstream_idle_timeout",
    "discard_timeout",
    "max_discard_size",
];

#[rustfmt::skip]
pub(super) const SETTINGS: &[Setting] = &[
    setting(Server, "listen", "ADDRESS", "Where to accept requests").or("127.0.0.1:8080"),
    setting(Server, "proxy_protocol", SWITCH, "Take the client's address from the PROXY header that trusted proxies send").or("false"),
    setting(Server, "upstream", "URL", "The application to pass admitted requests to, at http://, https://, h2c:// or unix:; without it, they get 200"),
    setting(Server, "upstream_host", "NAME", "The Host that the upstream gets: client, or a name [default: its own name with https, else the client's]"),
    setting(Server, "upstream_ca", "FILE", "Certificates to trust for an https upstream, in place of the system's"),
    setting(Server, "admin", "ADDRESS", "Where to serve the status page, the metrics and the JSON API"),
    setting(Server, "admin_token_file", "FILE", "A file with the admin token, in place of WEIRGATE_ADMIN_TOKEN"),
    setting(Server, "log_format", "FORMAT", "text or json").or("text"),
    setting(Server, "access_log", "FILE", "Where to write a line of JSON for each request: a file, stdout or off").or("off"),
    setting(Server, "workers", "N", "Threads that serve requests [default: one for each core]"),

    setting(Envoy, "grpc_listen", "ADDRESS", "Where to accept Envoy's calls").or("127.0.0.1:8081"),
    setting(Envoy, "merge_domains", SWITCH, "Join the files that have the same domain").or("false"),
    setting(Envoy, "shadow_mode", SWITCH, "Count and report, and refuse nothing").or("false"),
    setting(Envoy, "quota_mode", SWITCH, "Refuse a request only if all its descriptors are over their limits").or("false"),
    setting(Envoy, "dynamic_metadata", SWITCH, "Respond with the metadata of the descriptors that pass").or("false"),
    setting(Envoy, "limit_headers", SWITCH, "Have Envoy add RateLimit-Limit, -Remaining and -Reset to responses").or("false"),

    setting(Store, "store", "URL", "memory, the path of a shared file, or a postgres://, redis://, redis+cluster://, redis+sentinel:// or unix:// URL; rediss for TLS").or("memory"),
    setting(Store, "store_file", "FILE", "A file with the store's URL"),
    setting(Store, "store_prefix", "TEXT", "What Redis keys start with, or the schema in PostgreSQL").or("weirgate"),
    setting(Store, "store_ca", "FILE", "Certificates to trust for the store, in place of the system's; it may be the server's own"),
    setting(Store, "store_cert", "FILE", "A client certificate for the store"),
    setting(Store, "store_key", "FILE", "That certificate's key [default: in the certificate's file]"),
    setting(Store, "store_across_slots", SWITCH, "Let the checks for one Cluster node share a call, whatever their slots").or("false"),
    setting(Store, "store_timeout", "TIME", "How long the store may take to reply").or("250ms"),
    setting(Store, "on_store_failure", "POLICY", "While the store fails: local counts in this instance, allow counts nothing, deny refuses").or("local"),
    setting(Store, "state_file", "FILE", "Where the memory store keeps its state across restarts, or none [default: in the state folder, if there is something to keep]"),
    setting(Store, "lease", "TIME", "How long a concurrency slot outlives a holder that has crashed").or("30s"),
    setting(Store, "ban_memory", "TIME", "How long after a ban ends it still counts towards the next").or("1d"),
    setting(Store, "usage_retention", "DAYS", "How long the usage record keeps a day").or("400d"),
    setting(Store, "usage_max_clients", "N", "The most clients in a rule's usage on one day, past which unnamed ones are summed as one").or("100000"),
    setting(Store, "max_keys", "N", "The most keys to hold in memory").or("1000000"),
    setting(Store, "max_bytes", "SIZE", "The most memory for those keys").or("256MiB"),

    setting(Clients, "trusted_proxies", "CIDR", "A proxy whose forwarding headers count; repeat it for several").repeated("trusted-proxy"),
    setting(Clients, "client_ip_header", "NAME", "The header in which trusted proxies name the client").or("X-Forwarded-For"),
    setting(Clients, "forward_auth_headers", "SET", "Where a trusted proxy describes the client's request: x-forwarded, x-original or none [default: x-forwarded]"),
    setting(Clients, "ipv6_prefix", "BITS", "IPv6 clients that share this many bits count as one").or("56"),

    setting(Responses, "headers", "SET", "The rate limit headers: draft-10, draft-12, legacy, both or none").or("draft-10"),
    setting(Responses, "cors_origins", "ORIGIN", "An origin whose pages may read refusals; repeat it for several").repeated("cors-origin"),
    setting(Responses, "refusal_status", "STATUS", "Give every rejection this status, and the true one in Weirgate-Status"),

    setting(Connections, "max_connections", "N", "The most connections that are open at once").or("10000"),
    setting(Connections, "max_streams", "N", "The most HTTP/2 requests in progress, beyond one on each connection").or("30000"),
    setting(Connections, "max_header_size", "SIZE", "The largest request head").or("64KiB"),
    setting(Connections, "max_body_size", "SIZE", "The largest body that is read for a rule; for a language model, the default is 32MiB").or("1MiB"),
    setting(Connections, "max_body_memory", "SIZE", "The most memory for all such bodies together; with a language model, the default is 256MiB").or("64MiB"),
    setting(Connections, "header_timeout", "TIME", "How long a client may take to send a request's head").or("10s"),
    setting(Connections, "idle_timeout", "TIME", "How long a client's connection may carry nothing").or("60s"),
    setting(Connections, "upstream_timeout", "TIME", "How long the upstream may stay silent").or("60s"),
    setting(Connections, "upstream_idle_timeout", "TIME", "How long an idle connection to the upstream is kept; set it below the upstream's own limit").or("1s"),
    setting(Connections, "discard_timeout", "TIME", "How long the rest of an upload is read and dropped, once it has its response").or("30s"),
    setting(Connections, "max_discard_size", "SIZE", "How much of such an upload is read and dropped").or("64MiB"),
    setting(Connections, "drain_delay", "TIME", "How long requests are still accepted on SIGTERM, while /readyz gives 503").or("0s"),
    setting(Connections, "drain_timeout", "TIME", "How long requests in progress get to finish on SIGTERM").or("30s"),
];

/// The settings on the command line. They stay text until they are merged with the file, so that no
/// usage message can repeat a password.
#[derive(Clone)]
pub struct Flags {
    pub(super) purpose: Purpose,
    given: Vec<Assignment>,
}

impl Flags {
    pub fn new(purpose: Purpose) -> Self {
        Self { purpose, given: Vec::new() }
    }

    pub fn set(&mut self, setting: &Setting, texts: &[String]) {
        self.given.push(setting.assignment(&format!("--{}", setting.flag()), texts));
    }

    /// Sets `key` as a program's argument of that name does.
    pub fn with_argument(mut self, key: &str, text: String) -> Self {
        self.given.push(Assignment::given(key, key, &[text]));
        self
    }

    /// Whether the setting was given as a flag.
    pub fn has(&self, key: &str) -> bool {
        self.given.iter().any(|given| given.key == key)
    }

    /// Merges the sources of each setting: a flag beats a variable, which beats the file and then the
    /// default.
    pub(super) fn over(&self, mut file: Table) -> Table {
        let chosen = SETTINGS.iter().filter_map(|setting| {
            let flag = self.given.iter().find(|assignment| assignment.key == setting.key).cloned();
            let given = flag.or_else(|| setting.variable()).or_else(|| file.take(setting.key));
            given
                .filter(|_| setting.serves(self.purpose))
                .or_else(|| Some(Assignment::default(setting.key, setting.default(self.purpose)?)))
        });
        Table::of(chosen.collect())
    }

    /// Narrows the flags of `check` to those of the server whose file is checked.
    pub fn only_for(&self, purpose: Purpose) -> Result<Self, UserError> {
        let is_given = |setting: &&Setting| self.has(setting.key);
        match SETTINGS.iter().filter(is_given).find(|setting| !setting.serves(purpose)) {
            Some(other) => {
                let kind = match purpose {
                    Purpose::Envoy => "Envoy's files",
                    Purpose::Layer => "--layer",
                    _ => "a rules file",
                };
                Err(UserError(format!("--{} has no effect with {kind}", other.flag())))
            }
            None => Ok(Self { purpose, given: self.given.clone() }),
        }
    }
}
