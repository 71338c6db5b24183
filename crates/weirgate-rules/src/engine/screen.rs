//! What comes before a request is charged: unknown keys, models without a price, and keys that are new in their
//! accounts.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, StatusCode};

use super::evaluate::Evaluation;
use super::rejected::Rejected;
use crate::rules::{Match, Part};
use crate::text::printable;
use crate::web::problem::Problem;

pub fn unknown_key() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "unknown_key",
        "the key is missing, or is not known here",
    )
}

impl<'a> Evaluation<'a> {
    #[inline]
    pub(super) fn needs_screening(&self) -> bool {
        let needs = |found: &Match<'_>| {
            found.is_stranger() || found.is_unpriced() || found.newcomer().is_some()
        };
        self.matches.0.iter().any(needs)
            || self.usage.as_ref().is_some_and(|it| it.0.iter().any(needs))
    }

    pub(super) async fn screen(&mut self) -> Result<(), Rejected<'a>> {
        let all = || self.matches.0.iter().chain(self.usage.iter().flat_map(|usage| &usage.0));
        if all().any(Match::is_stranger) {
            return Err(self.turn_away().await);
        }
        if let Some(newcomer) = all().find_map(Match::newcomer) {
            self.engine.admit_for_request(newcomer, &self.live.rules).await;
            self.engine.apply_overrides(&mut self.matches.0, &self.live.rules);
        }
        self.matches.0.retain(|found| !(found.is_unpriced() && found.rule.limit.shadow));
        let Some(call) =
            self.matches.0.iter().find(|it| it.is_unpriced()).and_then(|it| it.model.as_ref())
        else {
            return Ok(());
        };
        let detail = match &call.model {
            Some(model) => {
                format!("the model \"{}\" has no price here", printable(model.as_bytes()))
            }
            None => "the request names no model, so it has no price".into(),
        };
        Err(Problem::new(StatusCode::BAD_REQUEST, "unpriced_model", detail).into())
    }

    /// The plain limits still count the request, as they would the application's 401. So guessing keys can earn
    /// a ban.
    async fn turn_away(&mut self) -> Rejected<'a> {
        self.matches.0.retain(|found| {
            let limit = &found.rule.limit;
            !found.is_stranger()
                && !limit.records_usage
                && limit.cost_source.is_none()
                && limit.capacity.is_none()
        });
        let Some(acquiring) = self.matches.acquire() else { return unknown_key().into() };
        match acquiring.await {
            Ok(permit) => {
                _ = self.matches.settle_by_status(&permit, StatusCode::UNAUTHORIZED.as_u16()).await;
                unknown_key().into()
            }
            Err(refusal) => self.rejected(&refusal),
        }
    }

    /// Puts the upstream's key in each header that may have had the client's.
    #[inline]
    pub fn replace_key(&self, request: &mut Parts) {
        // The response to a TRACE would show the key to the client.
        if !self.live.rules.has_upstream_keys || request.method == Method::TRACE {
            return;
        }
        let mut limits = self.matches.0.iter().map(|found| &found.rule.limit);
        let Some((key, part)) = limits.find_map(|it| Some((it.upstream_key.as_ref()?, &it.key[0])))
        else {
            return;
        };
        for choice in part.choices() {
            let (name, value) = match choice {
                Part::Header(name) if name != "authorization" => {
                    (HeaderName::try_from(name).ok(), key.to_string())
                }
                _ => (Some(AUTHORIZATION), format!("Bearer {key}")),
            };
            if let (Some(name), Ok(mut value)) = (name, HeaderValue::try_from(value))
                && request.headers.contains_key(&name)
            {
                value.set_sensitive(true);
                request.headers.insert(name, value);
            }
        }
    }
}
