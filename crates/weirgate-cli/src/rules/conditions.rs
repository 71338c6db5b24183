//! Which requests a rule is for.

use std::fmt::{self, Display};
use std::str::FromStr;

use weirgate::http::{Head, Network};

use super::pattern::{Case, PathPattern, Wildcard};
use super::{Request, Target};

/// What a condition comes to when a request can be read in several ways, and they disagree. A limit
/// applies if any reading matches; an exemption needs them all to, letter case included.
#[derive(Clone, Copy)]
pub enum Doubt {
    Holds,
    Fails,
}

impl Doubt {
    fn test<T: AsRef<[u8]>>(
        self,
        values: impl IntoIterator<Item = T>,
        matches: impl Fn(&[u8], Case) -> bool,
    ) -> bool {
        let mut values = values.into_iter().peekable();
        match self {
            Self::Holds => values.any(|value| matches(value.as_ref(), Case::Any)),
            Self::Fails => {
                values.peek().is_some() && values.all(|value| matches(value.as_ref(), Case::Exact))
            }
        }
    }

    fn reversed(self) -> Self {
        match self {
            Self::Holds => Self::Fails,
            Self::Fails => Self::Holds,
        }
    }
}

/// All must hold. Within a list, any one item is enough.
#[derive(Clone)]
pub struct Conditions {
    pub paths: Vec<PathPattern>,
    pub except: Vec<PathPattern>,
    pub methods: Vec<Method>,
    pub hosts: Vec<Host>,
    pub headers: Vec<(String, Wildcard)>,
    pub query: Vec<(String, Wildcard)>,
    pub clients: Vec<Network>,
}

impl Conditions {
    pub fn is_empty(&self) -> bool {
        self.phrases().is_empty()
    }

    pub fn headers_read(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().map(|(name, _)| name.as_str()).chain(self.hosts.first().map(|_| "host"))
    }

    /// The path as it met these conditions, so that respelling it gives no new key.
    pub fn path_of(&self, target: &Target<'_>) -> Option<Vec<u8>> {
        target.canonical(|path| self.paths.iter().any(|pattern| pattern.matches(path, Case::Any)))
    }

    pub fn hold(&self, request: &Request<'_, impl Head>, doubt: Doubt) -> bool {
        let path_in = |patterns: &[PathPattern], doubt: Doubt| {
            doubt.test(request.target.readings(), |path, case| {
                patterns.iter().any(|pattern| pattern.matches(path, case))
            })
        };
        none_or_any(&self.methods, |method| method.covers(request.method))
            && (self.paths.is_empty() || path_in(&self.paths, doubt))
            && (self.except.is_empty() || !path_in(&self.except, doubt.reversed()))
            && none_or_any(&self.hosts, |host| {
                request.host_name().is_some_and(|name| host.0.matches(name, Case::Any))
            })
            && none_or_any(&self.clients, |network| {
                request.client.address.is_some_and(|address| network.contains(address))
            })
            && self.headers.iter().all(|(name, pattern)| {
                doubt.test(request.head.header_lines(name), |value, case| {
                    pattern.matches(value, case)
                })
            })
            && self.query.iter().all(|(name, pattern)| {
                doubt.test(request.parameters(name), |value, case| pattern.matches(value, case))
            })
    }

    /// The patterns of headers and parameters are left out, since they may be secrets.
    fn phrases(&self) -> Vec<String> {
        let phrases = [
            phrase("", &self.methods),
            phrase("", &self.paths),
            phrase("except ", &self.except),
            phrase("on ", self.hosts.iter().map(|host| &host.0)),
            phrase("with header ", self.headers.iter().map(|(name, _)| name)),
            phrase("with query ", self.query.iter().map(|(name, _)| name)),
            phrase("from ", &self.clients),
        ];
        phrases.into_iter().flatten().collect()
    }
}

impl Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.is_empty() {
            "every request".into()
        } else {
            self.phrases().join(" ")
        })
    }
}

fn none_or_any<T>(list: &[T], holds: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(holds)
}

fn phrase(lead: &str, items: impl IntoIterator<Item: Display>) -> Option<String> {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{lead}{}", items.join(", ")))
}

#[derive(Clone)]
pub struct Method(String);

impl Method {
    /// Applications answer `HEAD` with their `GET` handler.
    fn covers(&self, method: &[u8]) -> bool {
        method.eq_ignore_ascii_case(self.0.as_bytes())
            || (self.0 == "GET" && method.eq_ignore_ascii_case(b"HEAD"))
    }
}

impl FromStr for Method {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty() || !text.chars().all(|c| c.is_ascii_alphabetic() || c == '-') {
            return Err(format!(
                "{text:?} is not a method; write a list such as [\"GET\", \"POST\"]"
            ));
        }
        Ok(Self(text.to_ascii_uppercase()))
    }
}

impl Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone)]
pub struct Host(Wildcard);

impl FromStr for Host {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.is_empty()
            || text.contains(['/', ',', ' '])
            || (text.contains(':') && !text.ends_with(']'))
        {
            return Err(format!(
                "{text:?} is not a host; write it without scheme or port, as in *.example.com"
            ));
        }
        let Ok(pattern) = text.trim_end_matches('.').parse();
        Ok(Self(pattern))
    }
}
