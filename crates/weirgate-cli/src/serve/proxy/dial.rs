//! Opening connections to the upstream.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Fault;
use crate::config::{BadUsage, Upstream};
use crate::serve::body::Body;
use crate::serve::net::Watched;

pub struct Dialer {
    pub upstream: Upstream,
    tls: Option<TlsConnector>,
    timeout: Duration,
}

impl Dialer {
    pub fn new(
        upstream: Upstream,
        ca_file: Option<&Path>,
        timeout: Duration,
    ) -> Result<Self, BadUsage> {
        let tls = upstream.tls.then(|| tls(ca_file)).transpose().map_err(|fault| {
            let source = ca_file.map_or("the system".into(), |file| file.display().to_string());
            BadUsage(format!("cannot read the upstream's CA certificates from {source}: {fault}"))
        })?;
        Ok(Self { upstream, tls, timeout })
    }

    pub async fn dial(&self) -> Result<SendRequest<Body>, Fault> {
        let connect = TcpStream::connect((self.upstream.host(), self.upstream.port()));
        let stream =
            tokio::time::timeout(self.timeout, connect).await.map_err(io::Error::from)??;
        stream.set_nodelay(true)?;
        let stream = Watched::new(stream, self.timeout);
        match &self.tls {
            Some(tls) => {
                start(
                    tls.connect(ServerName::try_from(self.upstream.host().to_owned())?, stream)
                        .await?,
                )
                .await
            }
            None => start(stream).await,
        }
    }
}

async fn start(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<SendRequest<Body>, Fault> {
    let (sender, connection) =
        http1::Builder::new().max_buf_size(128 << 10).handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    Ok(sender)
}

fn tls(ca_file: Option<&Path>) -> Result<TlsConnector, Fault> {
    let mut roots = rustls::RootCertStore::empty();
    let (usable, _) = roots.add_parsable_certificates(match ca_file {
        Some(file) => CertificateDer::pem_file_iter(file)?.collect::<Result<_, _>>()?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if usable == 0 {
        return Err("none found".into());
    }
    #[allow(deprecated, reason = "ring builds quickly, and with only a C compiler")]
    let builder = rustls::ClientConfig::builder();
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into())
}
