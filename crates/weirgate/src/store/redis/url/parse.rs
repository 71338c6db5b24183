//! Parsing a URL.

use super::options::{self, UrlError, database, decode};
use super::parts::{Family, Login, Topology, Url};
use crate::Error;
use crate::store::remote::Address;

impl Url {
    pub fn parse(text: &str) -> Result<Self, Error> {
        read(text.trim())
            .map_err(|error| Error::new(format!("the Redis URL is malformed: {error}")))
    }
}

const SCHEMES: UrlError = "it must start with redis://, redis+cluster://, redis+sentinel:// or unix://; \
                        write rediss in place of redis for TLS";

fn read(text: &str) -> Result<Url, UrlError> {
    let Some((scheme, rest)) = text.split_once("://") else {
        let is_connection_string = text.to_ascii_lowercase().contains(",password=");
        return Err(if is_connection_string {
            "write this connection string as rediss://:PASSWORD@HOST:PORT"
        } else {
            SCHEMES
        });
    };
    let scheme = scheme.to_ascii_lowercase();
    let (tls, flavour) = match scheme.split_once('+').unwrap_or((&scheme, "")) {
        ("redis" | "valkey", flavour) => (false, flavour),
        ("rediss" | "valkeys", flavour) => (true, flavour),
        ("unix", "") => (false, "unix"),
        _ => return Err(SCHEMES),
    };
    let insecure = rest.strip_suffix("#insecure");
    let (rest, options) = options::split(insecure.unwrap_or(rest));
    let (credentials, location) = match flavour {
        "unix" if rest.starts_with('/') => ("", rest),
        "unix" => rest.find("@/").map_or(("", rest), |at| (&rest[..at], &rest[at + 1..])),
        // Passwords are often pasted without escapes, so the last `@` ends them.
        _ => rest.rsplit_once('@').unwrap_or(("", rest)),
    };
    if location.contains(['?', '#']) {
        return Err(options::UNKNOWN);
    }
    let (topology, addresses, database) = read_location(flavour, location)?;
    let login = match credentials.split_once(':') {
        Some((user, password)) => {
            Login { user: decode(user)?, password: decode(password)?, database }
        }
        None if credentials.is_empty() => Login { database, ..Login::default() },
        None => return Err("write user:password@, or :password@ for the default user"),
    };
    let mut url = Url {
        tls,
        skips_verification: insecure.is_some(),
        family: Family::default(),
        topology,
        addresses,
        login,
        sentinel_login: Login::default(),
    };
    options::apply(options, &mut url)?;
    match url.topology {
        Topology::Single if url.addresses.len() > 1 => {
            Err("several hosts need redis+cluster:// or redis+sentinel://")
        }
        Topology::Single if url.is_unix() && url.tls => Err("a Unix socket takes no TLS"),
        Topology::Cluster if url.login.database != 0 => Err("Redis Cluster has only database 0"),
        _ => Ok(url),
    }
}

/// Parses the part between the login and the options. Also returns the database's number.
fn read_location(flavour: &str, location: &str) -> Result<(Topology, Vec<Address>, u32), UrlError> {
    let (hosts, path) = location.split_once('/').unwrap_or((location, ""));
    let (topology, number, default_port) = match flavour {
        "" => (Topology::Single, path, 6379),
        "cluster" => (Topology::Cluster, path, 6379),
        "sentinel" => {
            let (name, number) = path.split_once('/').unwrap_or((path, ""));
            let name = decode(name)?
                .ok_or("it needs the primary's name, as in redis+sentinel://host/NAME")?;
            (Topology::Sentinel(name), number, 26379)
        }
        "unix" => {
            let socket = decode(location)?.filter(|_| hosts.is_empty() && !path.is_empty());
            let socket =
                socket.ok_or("write the socket's whole path, as in unix:///run/redis.sock")?;
            return Ok((Topology::Single, vec![Address::Unix(socket.into())], 0));
        }
        _ => return Err(SCHEMES),
    };
    let addresses = hosts.split(',').map(|host| Address::parse(host.trim(), default_port));
    Ok((topology, addresses.collect::<Result<_, _>>()?, database(number.trim_end_matches('/'))?))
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
            ("valkey://cache?db=2&protocol=3&family=0", "redis://cache:6379/2"),
            ("valkeys+cluster://cache/0?ssl_cert_reqs=CERT_NONE", "rediss+cluster://cache:6379"),
            ("rediss://:pw@cache/#insecure", "rediss://cache:6379"),
            ("redis://cache/2?DB=2&ssl=True", "rediss://cache:6379/2"),
            ("unix:///run/redis@6379/a%20b.sock", "unix:///run/redis@6379/a b.sock"),
            ("redis+unix://me:p@ss@/run/redis.sock?db=2", "unix:///run/redis.sock?db=2"),
        ] {
            assert_eq!(Url::parse(text).unwrap().to_string(), shown);
        }
    }

    #[test]
    fn reads_passwords_with_or_without_escapes() {
        for text in [
            "redis://me:p%40s/s%3F@host",
            "redis://me:p@s/s?@host",
            "redis://me:p@s/s?@host?db=1",
            "redis://host?username=me&password=p@s/s?",
            "unix://me:p@s/s?@/run/redis.sock",
        ] {
            let login = Url::parse(text).unwrap().login;
            assert_eq!(
                (login.user.unwrap().as_str(), login.password.unwrap().as_str()),
                ("me", "p@s/s?")
            );
        }
    }

    #[test]
    fn errors_are_named_without_the_password() {
        for (text, error) in [
            ("hunter2", "must start with redis://"),
            ("http://:hunter2@host", "must start with redis://"),
            ("redis://me:hunter2", "a port must be"),
            ("redis://hunter2@host", ":password@"),
            ("redis://:hunter2@", "a host must be"),
            ("redis://:hunter2@::1", "in brackets"),
            ("redis://:hunter2@a,b", "several hosts"),
            ("redis://:hunter2@a/main", "database must be a number"),
            ("redis://a?secret=hunter2", "the options are"),
            ("redis://a?db=1&secret=hunter2", "the options are"),
            ("redis://a:1?client_name=x&password=hunter2@b", "the options are"),
            ("redis://a#hunter2", "the options are"),
            ("redis://:hunter2@a/1?db=2", "two databases"),
            ("redis://:hunter2@a?password=other", "two passwords"),
            ("rediss://:hunter2@a?ssl=false", "ssl must be"),
            ("redis://a?sentinel_password=hunter2", "need redis+sentinel://"),
            ("unix://:hunter2@run/redis.sock", "whole path"),
            ("rediss+unix://:hunter2@/redis.sock", "no TLS"),
            ("a.example.net:6380,password=hunter2,ssl=True", "rediss://:PASSWORD@HOST:PORT"),
            ("redis+cluster://:hunter2@a/1", "only database 0"),
            ("redis+sentinel://:hunter2@a", "primary's name"),
        ] {
            let message = Url::parse(text).err().unwrap().to_string();
            assert!(message.contains(error) && !message.contains("hunter2"), "{text}: {message}");
        }
    }
}
