//! A URL that has been parsed.

use std::fmt;
use std::net::SocketAddr;

use crate::store::remote::Address;

/// Which of a name's addresses to connect to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Family {
    #[default]
    Any,
    V4,
    V6,
}

impl Family {
    pub fn has(self, address: &SocketAddr) -> bool {
        match self {
            Self::Any => true,
            Self::V4 => address.is_ipv4(),
            Self::V6 => address.is_ipv6(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    Single,
    Cluster,
    /// With the primary's name.
    Sentinel(String),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Url {
    pub tls: bool,
    pub skips_verification: bool,
    pub family: Family,
    pub topology: Topology,
    /// Never empty.
    pub addresses: Vec<Address>,
    pub login: Login,
    pub sentinel_login: Login,
}

impl Url {
    pub(super) fn is_unix(&self) -> bool {
        matches!(self.addresses[0], Address::Unix(_))
    }

    /// `text` without this URL's passwords, which a server may echo in an error.
    pub fn redact(&self, text: impl fmt::Display) -> String {
        let passwords = [&self.login, &self.sentinel_login].map(|login| login.password.as_deref());
        passwords
            .into_iter()
            .flatten()
            .fold(text.to_string(), |text, secret| text.replace(secret, "***"))
    }
}

/// Leaves the users and passwords out.
impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.tls { "rediss" } else { "redis" };
        let hosts = self.addresses.iter().map(Address::to_string).collect::<Vec<_>>().join(",");
        match &self.topology {
            Topology::Single if self.is_unix() => {
                write!(f, "unix://{hosts}")?;
                return match self.login.database {
                    0 => Ok(()),
                    database => write!(f, "?db={database}"),
                };
            }
            Topology::Single => write!(f, "{scheme}://{hosts}")?,
            Topology::Cluster => write!(f, "{scheme}+cluster://{hosts}")?,
            Topology::Sentinel(name) => write!(f, "{scheme}+sentinel://{hosts}/{name}")?,
        }
        if self.login.database == 0 { Ok(()) } else { write!(f, "/{}", self.login.database) }
    }
}
