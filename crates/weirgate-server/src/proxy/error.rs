//! Why a request got no response from the upstream.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};

pub enum UpstreamError {
    /// The client's request body ended early.
    IncompleteRequest,
    /// No connection was made, so the upstream has done no work.
    Unreachable(io::Error),
    Upstream(Box<dyn Error + Send + Sync>),
}

impl UpstreamError {
    pub fn is_timeout(&self) -> bool {
        self.has_kind(|kind| kind == ErrorKind::TimedOut)
    }

    pub fn is_disconnect(&self) -> bool {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        self.has_kind(|kind| matches!(kind, BrokenPipe | ConnectionReset | UnexpectedEof))
    }

    fn has_kind(&self, is_it: impl Fn(ErrorKind) -> bool) -> bool {
        self.causes()
            .filter_map(<dyn Error>::downcast_ref::<io::Error>)
            .any(|error| is_it(error.kind()))
    }

    fn causes(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        let first: Option<&(dyn Error + 'static)> = match self {
            Self::IncompleteRequest => None,
            Self::Unreachable(error) => Some(error),
            Self::Upstream(error) => Some(&**error),
        };
        std::iter::successors(first, |&cause| cause.source())
    }
}

impl From<io::Error> for UpstreamError {
    fn from(error: io::Error) -> Self {
        Self::Upstream(error.into())
    }
}

impl From<hyper::Error> for UpstreamError {
    fn from(error: hyper::Error) -> Self {
        // hyper reports a failure of the request body as a user error.
        if error.is_user() { Self::IncompleteRequest } else { Self::Upstream(error.into()) }
    }
}

impl fmt::Display for UpstreamError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IncompleteRequest => f.write_str("the request broke off"),
            Self::Unreachable(_) | Self::Upstream(_) => {
                f.write_str(&Vec::from_iter(self.causes().map(ToString::to_string)).join(": "))
            }
        }
    }
}
