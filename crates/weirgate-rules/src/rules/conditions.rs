//! The conditions that decide which requests a rule matches.

use std::fmt::{self, Display};
use std::net::IpAddr;

use weirgate::http::{Head, Network};

use super::lookup::AnyOf;
use super::match_mode::MatchMode;
use super::method::Methods;
use super::path::Target;
use super::pattern::{Case, Host, PathPattern, Wildcard};
use super::request::Request;
use crate::content::{self, Field, Found};
use crate::text::{count, number};

/// A rule's description shows at most this many items of each list.
const MAX_SHOWN: usize = 10;

/// A request matches if all the conditions hold. Within a list, any one item is enough.
#[derive(Clone, Default)]
pub struct Conditions {
    pub paths: AnyOf<PathPattern>,
    pub except: AnyOf<PathPattern>,
    pub methods: Methods,
    pub hosts: AnyOf<Host>,
    pub headers: Vec<(String, Wildcard)>,
    pub query: Vec<(String, Wildcard)>,
    pub body: Vec<(Field, Wildcard)>,
    pub clients: AnyOf<Network>,
    /// The file that lists further clients. If it is set, an empty `clients` matches nobody.
    pub clients_file: Option<String>,
    /// The text of the Envoy descriptor that the rule matches. Such a rule matches no HTTP request.
    pub descriptor: Option<String>,
}

impl Conditions {
    pub fn of_descriptor(text: &str) -> Self {
        Self { descriptor: Some(text.into()), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.descriptor.is_none() && self.phrases().is_empty()
    }

    pub fn headers_read(&self) -> impl Iterator<Item = &str> {
        self.headers
            .iter()
            .map(|(name, _)| name.as_str())
            .chain((!self.hosts.is_empty()).then_some("host"))
    }

    /// Whether a condition reads the method, the host, the path or the query.
    pub fn read_request_line(&self) -> bool {
        !(self.methods.0.is_empty()
            && self.hosts.is_empty()
            && self.paths.is_empty()
            && self.except.is_empty()
            && self.query.is_empty())
    }

    /// The normalised path that matched these conditions, so that another spelling gives no new key.
    pub fn path_of(&self, target: &Target<'_>) -> Option<Vec<u8>> {
        target.canonical(|path| self.paths.any(path, |pattern| pattern.matches(path, Case::Any)))
    }

    /// Whether the conditions on the host, the client and the headers hold. The path is ignored.
    pub fn hold_on_sender(&self, request: &Request<'_, impl Head>, mode: MatchMode) -> bool {
        let host_in = |name| self.hosts.any(name, |host| host.0.matches(name, Case::Any));
        (self.hosts.is_empty() || request.host_name().is_some_and(host_in))
            && (!self.lists_clients()
                || request.client.address.is_some_and(|address| self.has_client(address)))
            && self.headers.iter().all(|(name, pattern)| {
                mode.test(request.head.header_lines(name), |value, case| {
                    pattern.matches(value, case)
                })
            })
    }

    /// Whether `address` is in one of the listed networks.
    pub fn has_client(&self, address: IpAddr) -> bool {
        self.clients.any(&address, |network| network.contains(address))
    }

    /// Whether `clients` is the only condition, so that every request from those clients matches.
    pub fn are_only_on_clients(&self) -> bool {
        self.lists_clients() && self.phrases().len() == 1
    }

    fn lists_clients(&self) -> bool {
        !self.clients.is_empty() || self.clients_file.is_some()
    }

    /// Whether the conditions on the body hold. An ambiguous value matches a limit, but no exemption.
    pub fn hold_on_body(&self, request: &Request<'_, impl Head>, mode: MatchMode) -> bool {
        self.body.iter().all(|(field, pattern)| {
            let in_body = request.attributes.content().and_then(|content| content.get(field));
            let in_query = content::in_query(request.target.query, field);
            let found = || in_body.into_iter().chain(&in_query);
            let is_ambiguous = found().any(|found| found.ambiguity.is_some());
            let values = found().flat_map(|found: &Found| &found.values);
            let matches = mode.test(values, |value, case| {
                pattern.matches(value, case)
                    || (case == Case::Any && pattern.matches(value.trim_ascii(), case))
            });
            match mode {
                MatchMode::Any => matches || is_ambiguous,
                MatchMode::All => {
                    matches && !is_ambiguous && in_body.is_some_and(|found| found.is_exact)
                }
            }
        })
    }

    pub fn fail_only_on_body(&self, request: &Request<'_, impl Head>) -> bool {
        self.hold(request, MatchMode::Any) && !self.hold_on_body(request, MatchMode::Any)
    }

    /// Whether the conditions hold, ignoring those on the body.
    pub fn hold(&self, request: &Request<'_, impl Head>, mode: MatchMode) -> bool {
        let path_in = |patterns: &AnyOf<PathPattern>, mode: MatchMode| {
            if request.target.has_too_many_interpretations() {
                return mode == MatchMode::Any;
            }
            mode.test(request.target.interpretations(), |path, case| {
                patterns.any(path, |pattern| pattern.matches(path, case))
            })
        };
        self.methods.hold(request, mode) != Some(false)
            && self.hold_on_sender(request, mode)
            && (self.paths.is_empty() || path_in(&self.paths, mode))
            && (self.except.is_empty() || !path_in(&self.except, mode.reversed()))
            && self.query.iter().all(|(name, pattern)| {
                mode.test(request.parameters(name), |value, case| pattern.matches(value, case))
            })
    }

    /// Describes each condition. The patterns of headers, parameters and fields may be secrets, and are left
    /// out.
    fn phrases(&self) -> Vec<String> {
        let phrases = [
            phrase("", self.methods.0.iter()),
            phrase("", self.paths.patterns.iter()),
            phrase("except ", self.except.patterns.iter()),
            phrase("on ", self.hosts.patterns.iter().map(|host| &host.0)),
            phrase("with header ", self.headers.iter().map(|(name, _)| name)),
            phrase("with query ", self.query.iter().map(|(name, _)| name)),
            phrase("with body ", self.body.iter().map(|(field, _)| field)),
            match &self.clients_file {
                Some(file) => {
                    Some(format!("from {} ({file})", count(self.clients.len() as u64, "network")))
                }
                None => phrase("from ", self.clients.patterns.iter()),
            },
        ];
        phrases.into_iter().flatten().collect()
    }
}

impl Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.descriptor {
            Some(descriptor) => f.write_str(descriptor),
            None if self.is_empty() => f.write_str("every request"),
            None => f.write_str(&self.phrases().join(" ")),
        }
    }
}

fn phrase(lead: &str, items: impl ExactSizeIterator<Item: Display>) -> Option<String> {
    let more = match items.len() {
        0 => return None,
        1..=MAX_SHOWN => String::new(),
        all => format!(" and {} more", number((all - MAX_SHOWN) as u64)),
    };
    let shown: Vec<String> = items.take(MAX_SHOWN).map(|item| item.to_string()).collect();
    Some(format!("{lead}{}{more}", shown.join(", ")))
}
