//! Where the application is, and what it speaks.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use http::uri::Authority;
use http::{HeaderValue, Uri};

const FORM: &str = "write a scheme, a host and a port, as in http://127.0.0.1:3000 or \
    h2c://127.0.0.1:50051, or a socket, as in unix:/run/app.sock";

#[derive(Clone)]
pub struct Upstream {
    pub protocol: Protocol,
    /// With a socket, this is only the default for a missing `Host`.
    pub authority: Authority,
    pub socket: Option<PathBuf>,
    /// The `Host` to send. `None` passes on the client's.
    pub host_header: Option<HeaderValue>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Http,
    Https,
    /// HTTP/2 without TLS, as gRPC servers speak it.
    H2c,
}

impl Upstream {
    pub fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }

    pub fn port(&self) -> u16 {
        self.authority.port_u16().unwrap_or(if self.protocol == Protocol::Https { 443 } else { 80 })
    }

    fn at_socket(protocol: Protocol, path: &str) -> Result<Self, &'static str> {
        let path = match path.strip_prefix("//") {
            _ if !cfg!(unix) => return Err("this system has no Unix sockets"),
            Some(whole) if whole.starts_with('/') => whole,
            None if !path.is_empty() => path,
            _ => return Err("write the socket's path as in unix:/run/app.sock"),
        };
        Ok(Self {
            protocol,
            authority: Authority::from_static("localhost"),
            socket: Some(path.into()),
            host_header: None,
        })
    }

    fn at_host(protocol: Protocol, url: &str) -> Result<Self, &'static str> {
        let uri: Uri = url.to_lowercase().parse().map_err(|_| FORM)?;
        let authority = uri.scheme().and(uri.authority()).ok_or(FORM)?;
        if authority.as_str().contains('@') {
            Err("the URL must have no user or password")
        } else if authority.host().is_empty()
            || (authority.port().is_none() && authority.host() != authority.as_str())
        {
            Err(FORM)
        } else if uri.path() != "/" || uri.query().is_some() {
            Err("the URL must have no path: requests keep their own")
        } else {
            // Hosted APIs refuse a name that differs from the one in TLS.
            let name = authority.as_str().strip_suffix(":443").unwrap_or(authority.as_str());
            let host_header = name.parse().ok().filter(|_| protocol == Protocol::Https);
            Ok(Self { protocol, authority: authority.clone(), socket: None, host_header })
        }
    }
}

impl FromStr for Upstream {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = text.split_once(':').ok_or(FORM)?;
        match &*scheme.to_lowercase() {
            "http" => Self::at_host(Protocol::Http, text),
            "https" => Self::at_host(Protocol::Https, text),
            "h2c" => Self::at_host(Protocol::H2c, text),
            "unix" => Self::at_socket(Protocol::Http, rest),
            "h2c+unix" => Self::at_socket(Protocol::H2c, rest),
            _ => Err(FORM),
        }
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.socket, self.protocol) {
            (Some(path), Protocol::H2c) => write!(f, "h2c+unix:{}", path.display()),
            (Some(path), _) => write!(f, "unix:{}", path.display()),
            (None, Protocol::Http) => write!(f, "http://{}", self.authority),
            (None, Protocol::Https) => write!(f, "https://{}", self.authority),
            (None, Protocol::H2c) => write!(f, "h2c://{}", self.authority),
        }
    }
}

/// The setting `upstream_host`. `None` stands for the client's.
pub struct HostHeader(pub Option<HeaderValue>);

impl FromStr for HostHeader {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        if text.eq_ignore_ascii_case("client") {
            return Ok(Self(None));
        }
        let is_host = text.parse::<Authority>().is_ok() && !text.contains('@');
        let host = text.parse().ok().filter(|_| is_host);
        host.map(|host| Self(Some(host))).ok_or("write client, or a name such as api.example.com")
    }
}
