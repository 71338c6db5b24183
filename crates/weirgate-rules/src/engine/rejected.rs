//! Why a request is not admitted.

use http::StatusCode;
use weirgate::Decision;
use weirgate::http::Rejection;

use crate::rules::Rule;
use crate::web::problem::Problem;

pub enum Rejected<'a> {
    /// A limiter has refused, or the request is ambiguous.
    Rejection(Rejection),
    Denied(&'a Rule),
    /// A rule needs the body, which cannot be read.
    Problem(Box<Problem>),
}

impl Rejected<'_> {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Rejection(rejection) => {
                StatusCode::from_u16(rejection.status()).unwrap_or(StatusCode::TOO_MANY_REQUESTS)
            }
            Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::Problem(problem) => problem.status,
        }
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Rejection(rejection) => rejection.code(),
            Self::Denied(_) => "denied",
            Self::Problem(problem) => problem.code,
        }
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Rejection(rejection) => rejection.message(),
            Self::Denied(_) => "this request is not allowed",
            Self::Problem(problem) => &problem.detail,
        }
    }

    /// The limiters' decision, if the request got as far as being charged.
    pub fn decision(&self) -> Option<&Decision> {
        if let Self::Rejection(rejection) = self { rejection.decision() } else { None }
    }
}

impl From<Rejection> for Rejected<'_> {
    fn from(rejection: Rejection) -> Self {
        Self::Rejection(rejection)
    }
}

impl From<Problem> for Rejected<'_> {
    fn from(problem: Problem) -> Self {
        Self::Problem(problem.into())
    }
}
