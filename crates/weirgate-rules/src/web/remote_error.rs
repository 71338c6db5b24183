//! Why a request to another server failed.

use std::error::Error;
use std::{fmt, io};

#[derive(Debug)]
pub struct RemoteError {
    message: String,
    /// Whether the server's TLS certificate was rejected.
    pub is_certificate: bool,
}

impl RemoteError {
    /// `cause` is the innermost error.
    pub fn new(message: impl ToString, cause: &(dyn Error + 'static)) -> Self {
        Self { message: message.to_string(), is_certificate: is_certificate(cause) }
    }
}

fn is_certificate(error: &(dyn Error + 'static)) -> bool {
    // `io::Error::source` skips the error that it wraps.
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(inner) => is_certificate(inner),
        None => matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))),
    }
}

impl From<String> for RemoteError {
    fn from(message: String) -> Self {
        Self { message, is_certificate: false }
    }
}

impl fmt::Display for RemoteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for RemoteError {}
