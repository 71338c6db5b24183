//! Store URLs. No message repeats any of the text, since a password could be anywhere in a bad one.

use std::fmt;
use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Topology {
    Single,
    Cluster,
    /// With the primary's name.
    Sentinel(String),
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Login {
    pub user: Option<String>,
    pub password: Option<String>,
    pub database: u32,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Url {
    pub tls: bool,
    pub topology: Topology,
    /// Never empty.
    pub addresses: Vec<Address>,
    pub login: Login,
    pub sentinel_login: Login,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, Error> {
        read(text.trim())
            .map_err(|fault| Error::new(format!("the Redis URL is malformed: {fault}")))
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
            Topology::Single => write!(f, "{scheme}://{hosts}")?,
            Topology::Cluster => write!(f, "{scheme}+cluster://{hosts}")?,
            Topology::Sentinel(name) => write!(f, "{scheme}+sentinel://{hosts}/{name}")?,
        }
        if self.login.database == 0 { Ok(()) } else { write!(f, "/{}", self.login.database) }
    }
}

type Fault = &'static str;

fn read(text: &str) -> Result<Url, Fault> {
    const SCHEMES: Fault = "it must start with redis://, redis+cluster:// or redis+sentinel://, \
                            or the same with rediss for TLS";
    let (scheme, rest) = text.split_once("://").ok_or(SCHEMES)?;
    let scheme = scheme.to_ascii_lowercase();
    let (tls, flavour) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
        ("redis", flavour) => (false, flavour),
        ("rediss", flavour) => (true, flavour),
        _ => return Err(SCHEMES),
    };
    let (rest, query) =
        rest.split_once("?sentinel_").map_or((rest, ""), |(url, _)| (url, &rest[url.len() + 1..]));
    // Passwords are often pasted without escapes, so the last `@` ends them.
    let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    if rest.contains(['?', '#']) {
        return Err("the only options are sentinel_user and sentinel_password");
    }
    let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (topology, database, default_port) = match flavour {
        "" => (Topology::Single, path, 6379),
        "cluster" => (Topology::Cluster, path, 6379),
        "sentinel" => {
            let (name, database) = path.split_once('/').unwrap_or((path, ""));
            let name = decode(name)?
                .ok_or("it needs the primary's name, as in redis+sentinel://host/NAME")?;
            (Topology::Sentinel(name), database, 26379)
        }
        _ => return Err(SCHEMES),
    };
    let database = match database.trim_end_matches('/') {
        "" => 0,
        number => {
            number.parse().map_err(|_| "the database must be a number, as in redis://host/2")?
        }
    };
    let addresses = hosts.split(',').map(|host| address(host.trim(), default_port));
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let login = match credentials.split_once(':') {
        Some((user, password)) => {
            Login { user: decode(user)?, password: decode(password)?, database }
        }
        None if credentials.is_empty() => Login { database, ..Login::default() },
        None => return Err("write user:password@, or :password@ for the default user"),
    };
    match topology {
        Topology::Single if addresses.len() > 1 => {
            Err("several hosts need redis+cluster:// or redis+sentinel://")
        }
        Topology::Cluster if database != 0 => Err("Redis Cluster has only database 0"),
        Topology::Single | Topology::Cluster if !query.is_empty() => {
            Err("its options are for Sentinel")
        }
        _ => Ok(Url { tls, topology, addresses, login, sentinel_login: sentinel_login(query)? }),
    }
}

fn sentinel_login(query: &str) -> Result<Login, Fault> {
    let mut login = Login::default();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=') {
            Some(("sentinel_user", user)) => login.user = decode(user)?,
            Some(("sentinel_password", password)) => login.password = decode(password)?,
            _ => return Err("the only options are sentinel_user and sentinel_password"),
        }
    }
    Ok(login)
}

fn address(text: &str, default_port: u16) -> Result<Address, Fault> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)),
        None => (text, Some(default_port)),
    };
    let is_name =
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let host = match bracketed {
        Some(inner) if inner.parse::<Ipv6Addr>().is_ok() => inner,
        None if is_name => host,
        _ => return Err("a host must be a name, an IPv4 address, or an IPv6 address in brackets"),
    };
    Ok(Address { host: host.into(), port: port.ok_or("a port must be a number from 1 to 65535")? })
}

fn decode(text: &str) -> Result<Option<String>, Fault> {
    let decoded = percent_decode_str(text).decode_utf8().map_err(|_| "an escape is not UTF-8")?;
    Ok((!decoded.is_empty()).then(|| decoded.into_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        for (text, shown) in [
            ("redis://cache", "redis://cache:6379"),
            (" REDISS://default:pw@eu1.example.io:6380/2\n", "rediss://eu1.example.io:6380/2"),
            ("redis://[::1]/", "redis://[::1]:6379"),
            ("rediss+cluster://:pw@a:1, b", "rediss+cluster://a:1,b:6379"),
            (
                "redis+sentinel://a,b:2/main/3?sentinel_password=x",
                "redis+sentinel://a:26379,b:2/main/3",
            ),
        ] {
            assert_eq!(Url::parse(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn reads_passwords_with_or_without_escapes() {
        for text in ["redis://me:p%40s/s%3F@host", "redis://me:p@s/s?@host"] {
            let login = Url::parse(text).unwrap().login;
            assert_eq!(
                (login.user.unwrap().as_str(), login.password.unwrap().as_str()),
                ("me", "p@s/s?")
            );
        }
    }

    #[test]
    fn faults_are_named_without_the_password() {
        for (text, fault) in [
            ("hunter2", "must start with redis://"),
            ("http://:hunter2@host", "must start with redis://"),
            ("redis://me:hunter2", "a port must be"),
            ("redis://hunter2@host", ":password@"),
            ("redis://:hunter2@", "a host must be"),
            ("redis://:hunter2@::1", "in brackets"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://:hunter2@a/main", "database must be a number"),
            ("redis://a?password=hunter2", "only options"),
            ("redis+cluster://:hunter2@a/1", "only database 0"),
            ("redis+sentinel://:hunter2@a", "primary's name"),
        ] {
            let message = Url::parse(text).err().unwrap().to_string();
            assert!(message.contains(fault) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
