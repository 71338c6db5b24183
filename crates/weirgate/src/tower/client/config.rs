//! What a pacing layer does before a call, and after it.

use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use http::{HeaderMap, StatusCode};

use super::pushback;
use crate::pacing::PaceError;
use crate::store::StoreError;
use crate::{Charge, Key, Limiter, Pending, Permit};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) type Acquiring = Pending<Result<Option<Permit>, BoxError>>;
type KeyOf = Arc<dyn Fn(&Parts) -> Key + Send + Sync>;
type Shape = Arc<dyn Fn(&Parts, Charge<'static>) -> Charge<'static> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Config {
    pub limiter: Limiter,
    pub key: KeyOf,
    pub shapes: Vec<Shape>,
    /// The other limiters, each with the closure that shapes its charge.
    pub joined: Vec<(Limiter, Shape)>,
    pub max_wait: Duration,
}

impl Config {
    /// Returns the request's key, and the wait for its admission. There is a permit only if the
    /// request holds a concurrency slot.
    pub fn acquire(&self, request: &Parts) -> (Key, Acquiring) {
        let own = self.limiter.charge((self.key)(request)).into_owned();
        let own = self.shapes.iter().fold(own, |charge, shape| shape(request, charge));
        let key = own.current_key();
        let others = self
            .joined
            .iter()
            .map(|(limiter, shape)| shape(request, limiter.charge(key).into_owned()));
        let acquired = match Charge::all(others) {
            Some(others) => own.and(others).pace(self.max_wait).acquire(),
            None => own.pace(self.max_wait).acquire(),
        };
        let acquired = acquired.map(|acquired| match acquired {
            Ok(permit) => Ok(permit.holds_slot().then_some(permit)),
            Err(refusal) => Err(PaceError::new(refusal.decision().clone()).into()),
        });
        (key, acquired)
    }

    /// Pauses `key` if the response names a wait.
    pub fn obey_pushback(&self, key: Key, status: StatusCode, headers: &HeaderMap) {
        if let Some(wait) = pushback::wait(status, headers) {
            drop(self.limiter.pause(key, wait).map(warn).unstoppable());
        }
    }
}

fn warn(paused: Result<(), StoreError>) {
    if let Err(cause) = paused {
        tracing::warn!(%cause, "a pause was not stored, so other processes do not hear of it");
    }
}
