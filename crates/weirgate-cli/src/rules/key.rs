//! What a rule's key is made of.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use weirgate::http::{Head, Rejection};

use super::conditions::Conditions;
use super::request::Request;

#[derive(Clone, PartialEq, Eq)]
pub enum Part {
    Ip,
    Global,
    Bearer,
    Path,
    Header(String),
    Cookie(String),
    Query(String),
    /// Whatever the caller of the JSON API says.
    Custom,
}

impl Part {
    /// `None` where the client's address stands in.
    pub fn value<'a>(
        &self,
        request: &Request<'a, impl Head>,
        conditions: &Conditions,
    ) -> Result<Option<Cow<'a, [u8]>>, Rejection> {
        Ok(match self {
            Self::Ip | Self::Custom => None,
            Self::Global => Some(Cow::default()),
            Self::Bearer => request.bearer()?.map(Cow::from),
            Self::Path => conditions.path_of(request.target).map(Cow::from),
            Self::Header(name) => request.header(name)?.map(Cow::from),
            Self::Cookie(name) => self.only(request.cookies(name))?,
            Self::Query(name) => self.only(request.parameters(name))?,
        })
    }

    /// The application might read another value than the one that we counted.
    fn only<'a>(
        &self,
        mut values: impl Iterator<Item = Cow<'a, [u8]>>,
    ) -> Result<Option<Cow<'a, [u8]>>, Rejection> {
        let first = values.next();
        if values.any(|other| Some(&other) != first.as_ref()) {
            return Err(Rejection::bad_request(format!("{self} has more than one value")));
        }
        Ok(first.filter(|value| !value.is_empty()))
    }

    /// The header that it reads.
    pub fn header(&self) -> Option<&str> {
        match self {
            Self::Bearer => Some("authorization"),
            Self::Cookie(_) => Some("cookie"),
            Self::Header(name) => Some(name),
            _ => None,
        }
    }
}

impl FromStr for Part {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        Ok(match (&*kind.trim().to_lowercase(), name.trim()) {
            ("ip", "") => Self::Ip,
            ("global", "") => Self::Global,
            ("bearer", "") => Self::Bearer,
            ("path", "") => Self::Path,
            ("custom", "") => Self::Custom,
            ("header", name) if name.parse::<HeaderName>().is_ok() => {
                Self::Header(name.to_lowercase())
            }
            ("cookie", name) if !name.is_empty() => Self::Cookie(name.into()),
            ("query", name) if !name.is_empty() => Self::Query(name.into()),
            _ => {
                return Err(format!(
                    "{text:?} is not a key; use ip, global, bearer, path, header:NAME, cookie:NAME, query:NAME or custom"
                ));
            }
        })
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip => f.write_str("ip"),
            Self::Global => f.write_str("global"),
            Self::Bearer => f.write_str("bearer"),
            Self::Path => f.write_str("path"),
            Self::Custom => f.write_str("custom"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
        }
    }
}
