//! Opening connections.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use tokio::net::TcpStream;

use super::resp::RespStream;
use super::tls;
use super::url::{Login, Url};
use crate::Error;
use crate::store::remote::{Address, BoxError, Progress, Tls, TlsSettings, step_timeout};

pub(super) struct Connector {
    pub url: Url,
    /// How long Redis may take over each reply.
    pub timeout: Duration,
    tls: Option<Tls>,
    /// Replaces the operating system's sockets.
    #[cfg(test)]
    pub simulated: Option<SimulatedDial>,
}

#[cfg(test)]
type SimulatedDial =
    Box<dyn Fn(&Address) -> crate::pending::BoxFuture<Result<RespStream, BoxError>> + Send + Sync>;

impl Connector {
    pub fn new(url: Url, timeout: Duration, tls: &TlsSettings) -> Result<Self, Error> {
        Ok(Self {
            tls: tls::for_url(tls, &url)?,
            url,
            timeout,
            #[cfg(test)]
            simulated: None,
        })
    }

    pub fn skips_verification(&self) -> bool {
        self.tls.as_ref().is_some_and(Tls::skips_verification)
    }

    /// Connects and logs in.
    pub async fn open(
        &self,
        address: &Address,
        login: &Login,
        progress: Progress<'_>,
    ) -> Result<RespStream, BoxError> {
        let mut stream = self.dial(address, progress).await?;
        progress();
        if login.user.is_some() || login.password.is_some() {
            let password = login.password.as_deref().unwrap_or_default();
            self.step("AUTH", stream.query(redis::cmd("AUTH").arg(&login.user).arg(password)))
                .await?;
            progress();
        }
        if login.database != 0 {
            self.step("SELECT", stream.query(redis::cmd("SELECT").arg(login.database))).await?;
            progress();
        }
        Ok(stream)
    }

    async fn dial(
        &self,
        address: &Address,
        progress: Progress<'_>,
    ) -> Result<RespStream, BoxError> {
        #[cfg(test)]
        if let Some(dial) = &self.simulated {
            return self.step("cannot connect", dial(address)).await;
        }
        let (host, port) = match address {
            Address::Unix(path) => return self.step("cannot connect", connect_unix(path)).await,
            Address::Tcp { host, port } => (host, *port),
        };
        let socket = self.step("cannot connect", self.connect_tcp(host, port)).await?;
        progress();
        let Some(tls) = &self.tls else { return Ok(RespStream::new(socket)) };
        Ok(RespStream::new(
            self.step("TLS handshake", tls::connect(tls, &self.url, host, socket)).await?,
        ))
    }

    /// The timeout for one step of a handshake, which may take several round trips.
    pub fn step_timeout(&self) -> Duration {
        step_timeout(self.timeout)
    }

    async fn step<T>(
        &self,
        name: &str,
        work: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        with_timeout(self.step_timeout(), work)
            .await
            .map_err(|error| format!("{name}: {error}").into())
    }

    async fn connect_tcp(&self, host: &str, port: u16) -> Result<TcpStream, BoxError> {
        let found = tokio::net::lookup_host((host, port)).await?;
        let addresses: Vec<SocketAddr> = found.filter(|found| self.url.family.has(found)).collect();
        if addresses.is_empty() {
            return Err("the host has no address of that family".into());
        }
        let socket = TcpStream::connect(&addresses[..]).await?;
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

#[cfg(unix)]
async fn connect_unix(path: &Path) -> Result<RespStream, BoxError> {
    Ok(RespStream::new(tokio::net::UnixStream::connect(path).await?))
}

#[cfg(not(unix))]
async fn connect_unix(_: &Path) -> Result<RespStream, BoxError> {
    Err("this system has no Unix sockets".into())
}

pub(super) async fn with_timeout<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, BoxError> {
    tokio::time::timeout(limit, work).await.map_err(|_| format!("no answer within {limit:?}"))?
}
