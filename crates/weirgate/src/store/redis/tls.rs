//! TLS to a Redis server.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::url::Url;
use crate::Error;
use crate::store::remote::{Address, BoxError, Tls, TlsSettings, Verification};

/// `None` if the URL asks for no TLS.
pub(super) fn for_url(settings: &TlsSettings, url: &Url) -> Result<Option<Tls>, Error> {
    let mut settings = settings.clone();
    if url.skips_verification {
        settings.verification = Verification::Nothing;
    }
    let skips_verification = settings.verification == Verification::Nothing;
    let needing_tls = [
        (settings.ca_file.is_some(), "a CA file"),
        (settings.identity.is_some(), "a client certificate"),
        (skips_verification, "skipping verification"),
    ];
    if !url.tls {
        let Some((_, what)) = needing_tls.into_iter().find(|&(is_set, _)| is_set) else {
            return Ok(None);
        };
        return Err(Error::new(format!(
            "{what} has no effect without TLS; start the URL with rediss"
        )));
    }
    if skips_verification && settings.ca_file.is_some() {
        return Err(Error::new("a CA file has no effect if verification is skipped; drop one"));
    }
    Tls::new(&settings).map(Some)
}

pub(super) async fn connect(
    tls: &Tls,
    url: &Url,
    host: &str,
    socket: TcpStream,
) -> Result<TlsStream<TcpStream>, BoxError> {
    let is_address = |host: &str| host.parse::<IpAddr>().is_ok();
    // Cluster and Sentinel announce IP addresses, which a provider's certificate does not list.
    let hosts = url.addresses.iter().filter_map(Address::host);
    let url_names = hosts.filter(|name| is_address(host) && !is_address(name));
    let mut names = Vec::from_iter(url_names.filter_map(|name| name.to_owned().try_into().ok()));
    names.push(ServerName::try_from(host.to_owned())?);
    let name_to_send = names.remove(0);
    let connector = TlsConnector::from(Arc::new(tls.client_config(names)));
    Ok(connector.connect(name_to_send, socket).await?)
}
