use std::path::PathBuf;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

/// A new CA and a certificate that it has signed, as PEM files.
pub struct Certificates {
    pub ca: PathBuf,
    pub certificate: PathBuf,
    pub key: PathBuf,
    folder: TempDir,
}

impl Certificates {
    /// Generates a certificate for `localhost` and `127.0.0.1`.
    pub fn generate() -> Self {
        Self::for_names(&["localhost", "127.0.0.1"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(Vec::from_iter(names.iter().map(|&name| name.into())));
        let certificate = names.unwrap().signed_by(&key, &authority).unwrap();

        let files = Self::in_new_folder("ca.pem");
        std::fs::write(&files.ca, authority.pem()).unwrap();
        std::fs::write(&files.certificate, certificate.pem()).unwrap();
        std::fs::write(&files.key, key.serialize_pem()).unwrap();
        files
    }

    /// A self-signed certificate without a subjectAltName, as most tutorials make one.
    pub fn self_signed() -> Self {
        let files = Self::in_new_folder("certificate.pem");
        files.openssl("req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem -subj /CN=redis");
        files
    }

    /// Issues a client certificate from a [`self_signed`](Self::self_signed) one. Returns the paths
    /// of the certificate and its key.
    pub fn client(&self) -> (PathBuf, PathBuf) {
        self.openssl(
            "req -newkey rsa:2048 -nodes -keyout client.key -out client.csr -subj /CN=client",
        );
        self.openssl("x509 -req -in client.csr -CA certificate.pem -CAkey key.pem -set_serial 1 -out client.pem");
        (self.folder.path().join("client.pem"), self.folder.path().join("client.key"))
    }

    /// The lines of Redis's configuration that name the files.
    pub(crate) fn settings(&self) -> String {
        let Self { ca, certificate, key, .. } = self;
        format!("tls-ca-cert-file {ca:?}\ntls-cert-file {certificate:?}\ntls-key-file {key:?}")
    }

    fn in_new_folder(ca: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let [ca, certificate, key] =
            [ca, "certificate.pem", "key.pem"].map(|name| folder.path().join(name));
        Self { ca, certificate, key, folder }
    }

    fn openssl(&self, words: &str) {
        let mut command = Command::new(crate::program(&["openssl"]));
        let output =
            command.args(words.split(' ')).current_dir(self.folder.path()).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
