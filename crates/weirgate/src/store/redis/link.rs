//! Opening connections.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::url::{Address, Login, Url};
use crate::Error;

pub(super) type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A task that ends when this is dropped.
pub(super) struct Task(pub JoinHandle<()>);

impl Task {
    pub fn spawn(future: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(future))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub(super) struct Link {
    pub connection: MultiplexedConnection,
    /// Ends when the socket closes.
    pub driver: Task,
}

pub(super) struct Connector {
    pub url: Url,
    /// The deadline of a check.
    pub timeout: Duration,
    tls: Option<TlsConnector>,
}

impl Connector {
    pub fn new(url: Url, timeout: Duration, ca_file: Option<&Path>) -> Result<Self, Error> {
        if ca_file.is_some() && !url.tls {
            return Err(Error::new(
                "a CA file has no effect without TLS; start the URL with rediss",
            ));
        }
        let tls = url.tls.then(|| tls(ca_file)).transpose().map_err(|fault| {
            let source = ca_file.map_or("the system".into(), |file| file.display().to_string());
            Error::new(format!("cannot read CA certificates from {source}: {fault}"))
        })?;
        Ok(Self { url, timeout, tls })
    }

    /// Connects and logs in. Handshakes take several round trips, so they get longer than a check.
    pub async fn open(&self, address: &Address, login: &Login) -> Result<Link, Fault> {
        within(self.timeout.max(Duration::from_millis(1500)), async {
            let socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &self.tls else { return log_in(socket, login).await };
            log_in(tls.connect(ServerName::try_from(address.host.clone())?, socket).await?, login)
                .await
        })
        .await
    }
}

pub(super) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    tokio::time::timeout(limit, work).await.map_err(|_| format!("no answer within {limit:?}"))?
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    login: &Login,
) -> Result<Link, Fault> {
    let info = RedisConnectionInfo::default().set_skip_set_lib_name();
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (connection, driver) =
        MultiplexedConnection::new_with_config(&info, stream, config).await?;
    let mut link = Link { connection, driver: Task::spawn(driver) };
    // Sent by hand, so that a refusal comes with the server's own words.
    if login.user.is_some() || login.password.is_some() {
        let password = login.password.as_deref().unwrap_or_default();
        redis::cmd("AUTH").arg(&login.user).arg(password).exec_async(&mut link.connection).await?;
    }
    if login.database != 0 {
        redis::cmd("SELECT").arg(login.database).exec_async(&mut link.connection).await?;
    }
    Ok(link)
}

fn tls(ca_file: Option<&Path>) -> Result<TlsConnector, Fault> {
    let certificates = match ca_file {
        Some(file) => CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("none found".into());
    }
    // Named here, so that it does not matter which providers the application compiles in.
    #[allow(deprecated, reason = "ring builds quickly, and with only a C compiler")]
    let provider = rustls::crypto::ring::default_provider();
    let config = rustls::ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
