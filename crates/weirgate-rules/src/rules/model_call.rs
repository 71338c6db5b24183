//! What a request to a language model does, and what it may cost.

use weirgate::http::{Head, Rejection};

use super::endpoint::Endpoint;
use super::estimate::Estimate;
use super::request::Request;
use super::rule::LimitingRule;

pub struct ModelCall {
    pub endpoint: Endpoint,
    /// The estimate before it is capped to fit the quotas.
    pub(super) estimate: Estimate,
    /// The most to reserve, once the estimate has been lowered to what the key has left.
    pub(super) ceiling: u64,
    /// Whether the response will report its usage only if we ask for that.
    pub must_ask_for_usage: bool,
}

impl ModelCall {
    /// Rejects work whose tokens cannot be counted, unless `rule` allows it.
    pub(super) fn read(
        rule: &LimitingRule,
        request: &Request<'_, impl Head>,
    ) -> Result<Box<Self>, Rejection> {
        let content = request.attributes.content();
        let prompt = content.and_then(|content| content.prompt).unwrap_or_default();
        let endpoint = match Endpoint::of(request) {
            endpoint if endpoint.has_prompt() && prompt.is_background => {
                Endpoint::Unmetered("background responses")
            }
            endpoint if endpoint.has_prompt() && prompt.is_malformed => {
                Endpoint::Unmetered("requests that are not valid JSON")
            }
            endpoint => endpoint,
        };
        if let Endpoint::Unmetered(what) = endpoint
            && !rule.limit.allows_unmetered
        {
            return Err(Rejection::bad_request(format!(
                "{what} are refused, since their tokens cannot be counted; the rule {:?} would \
                 need unmetered = \"allow\"",
                rule.limiter.name()
            )));
        }
        let estimate = match endpoint.runs_model() {
            true => Estimate::of(content, rule.limit.cost),
            // An unknown endpoint may run a model, so it costs 1 and is refused once the budget is gone.
            false => Estimate::fixed((endpoint == Endpoint::Unknown).into()),
        };
        let must_ask_for_usage = endpoint == Endpoint::Completions && prompt.lacks_usage_option;
        Ok(Box::new(Self { endpoint, estimate, ceiling: u64::MAX, must_ask_for_usage }))
    }
}
