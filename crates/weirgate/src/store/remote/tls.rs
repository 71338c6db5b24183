//! TLS: verifying the server, and the client's certificate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
};

use super::connection::BoxError;
use crate::Error;

#[derive(Clone, Debug, Default)]
pub(crate) struct TlsSettings {
    pub ca_file: Option<PathBuf>,
    /// The files of a certificate and of its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    pub verification: Verification,
}

/// What the server's certificate must show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verification {
    Nothing,
    /// That the server has its key. A login that is bound to the certificate then proves the rest.
    Key,
    Authority,
    #[default]
    AuthorityAndName,
}

pub(crate) struct Tls {
    config: ClientConfig,
    /// `None` if any certificate will do.
    trust: Option<Arc<Trust>>,
    verification: Verification,
}

#[derive(Debug)]
struct Trust {
    authorities: Arc<WebPkiServerVerifier>,
    /// The certificates in the CA file. A server may present one of them as its own.
    certificates: Vec<CertificateDer<'static>>,
}

impl Tls {
    pub fn new(settings: &TlsSettings) -> Result<Self, Error> {
        let verification = settings.verification;
        // The provider is explicit, so it does not matter which ones the application compiles in.
        #[allow(deprecated, reason = "ring builds quickly, and with only a C compiler")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let ca_file = settings.ca_file.as_deref();
        let trust = (verification >= Verification::Authority)
            .then(|| Trust::load(ca_file, &provider))
            .transpose();
        let trust = trust.map_err(|error| {
            let source = ca_file.map_or("the system".into(), |file| file.display().to_string());
            Error::new(format!("cannot read CA certificates from {source}: {error}"))
        })?;
        // Each connection gets a verifier of its own, in place of these empty roots.
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::new(format!("cannot set TLS up: {error}")))?
            .with_root_certificates(RootCertStore::empty());
        let config = match &settings.identity {
            Some((certificate, key)) => {
                let identity = SingleCertAndKey::from(identity(certificate, key, &provider)?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { config, trust: trust.map(Arc::new), verification })
    }

    pub fn skips_verification(&self) -> bool {
        self.trust.is_none()
    }

    /// The settings for a connection. The certificate may be for one of `other_names`, in place of the name
    /// that is connected to.
    pub fn client_config(&self, other_names: Vec<ServerName<'static>>) -> ClientConfig {
        let mut config = self.config.clone();
        let algorithms = config.crypto_provider().signature_verification_algorithms;
        let (trust, verification) = (self.trust.clone(), self.verification);
        let verifier = Verifier { trust, verification, other_names, algorithms };
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        config
    }
}

impl Trust {
    fn load(ca_file: Option<&Path>, provider: &Arc<CryptoProvider>) -> Result<Self, BoxError> {
        let certificates = ca_file.map(read_certificates).transpose()?.unwrap_or_default();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match ca_file {
            Some(_) => certificates.clone(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("none found".into());
        }
        let authorities =
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        Ok(Self { authorities, certificates })
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    let certificates = CertificateDer::pem_file_iter(file)?.collect::<Result<Vec<_>, _>>()?;
    if certificates.is_empty() { Err("none found in PEM form".into()) } else { Ok(certificates) }
}

fn identity(
    certificate: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, Error> {
    let chain = read_certificates(certificate).map_err(|error| {
        Error::new(format!(
            "cannot read a client certificate from {}: {error}",
            certificate.display()
        ))
    })?;
    // The parser's own message may quote a line of the key.
    let unreadable = |cause: &dyn std::fmt::Display| {
        Error::new(format!("cannot read a client key from {}: {cause}", key.display()))
    };
    let pem = std::fs::read(key).map_err(|error| unreadable(&error))?;
    let der = PrivateKeyDer::from_pem_slice(&pem)
        .map_err(|_| unreadable(&"it must be in PEM form, without a passphrase"))?;
    let signer = provider.key_provider.load_private_key(der).map_err(|error| unreadable(&error))?;
    let identity = CertifiedKey::new(chain, signer);
    // Other errors are about certificates that rustls cannot read and the server can, such as version 1.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err(Error::new(format!(
            "{} is not the key of the certificate in {}",
            key.display(),
            certificate.display()
        )));
    }
    Ok(identity)
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Arc<Trust>>,
    verification: Verification,
    other_names: Vec<ServerName<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        first_name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let verify = |name: &ServerName<'_>| {
            trust.authorities.verify_server_cert(certificate, intermediates, name, ocsp, now)
        };
        let Err(error) = verify(first_name) else { return Ok(ServerCertVerified::assertion()) };
        // `openssl req -x509` marks a certificate as a CA, and gives it no host names. The operator
        // has pinned this certificate, so only its dates are checked.
        let is_named = trust.certificates.contains(certificate) && !is_out_of_date(&error);
        // The name is checked last, so an error about it shows that the rest holds.
        let is_enough = self.verification == Verification::Authority && is_misnamed(&error);
        if is_named || is_enough || self.other_names.iter().any(|name| verify(name).is_ok()) {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(error)
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.verification {
            Verification::Nothing => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.verification {
            Verification::Nothing => Ok(HandshakeSignatureValid::assertion()),
            _ => crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn is_misnamed(error: &rustls::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(
        error,
        rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })
    )
}

fn is_out_of_date(error: &rustls::Error) -> bool {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    matches!(
        error,
        rustls::Error::InvalidCertificate(
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }
        )
    )
}
