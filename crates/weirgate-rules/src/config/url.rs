//! Reading the URL of a server that we call, with the `ca_file` beside it.

use std::sync::Arc;

use http::Uri;
use rustls::ClientConfig;

use super::error::ConfigError;
use super::files::Files;
use super::settings::tls;
use super::table::Table;
use crate::web::client::tls_trusting;

pub(super) fn read(
    table: &Table,
    key: &str,
    example: &str,
    files: &Files<'_>,
) -> Result<(Uri, Arc<ClientConfig>), ConfigError> {
    let url = table.required::<String>(key)?.parse::<Uri>().ok().filter(|url| {
        let is_plain = |authority: &http::uri::Authority| {
            let has_port = authority.host() != authority.as_str();
            !authority.host().is_empty()
                && !authority.as_str().contains('@')
                && has_port == authority.port_u16().is_some()
        };
        matches!(url.scheme_str(), Some("http" | "https")) && url.authority().is_some_and(is_plain)
    });
    let url = url.ok_or_else(|| {
        let form = format!("write a URL with no user or password, as in {example}");
        table.error(key, form).secret()
    })?;
    let tls = if url.scheme_str() == Some("https") {
        let unreadable =
            |error| table.error("ca_file", format!("cannot read the CA certificates: {error}"));
        tls(files.path(table, "ca_file")?.as_deref()).map_err(unreadable)?
    } else {
        table.forbid(&["ca_file"], "without an https URL")?;
        tls_trusting(rustls::RootCertStore::empty())
    };
    Ok((url, tls))
}
