//! What a request to a language model does, and what it may cost.

use std::sync::Arc;

use weirgate::http::{Head, Rejection};

use super::endpoint::Endpoint;
use super::estimate::Estimate;
use super::limit::Limit;
use super::prices::model_of;
use super::request::Request;
use super::rule::LimitingRule;
use crate::cost::{Price, Usage};

#[derive(Clone)]
pub struct ModelCall {
    pub endpoint: Endpoint,
    /// The estimate before it is capped to fit the quotas.
    pub(super) estimate: Estimate,
    /// The most to reserve, once the estimate has been lowered to what the key has left.
    pub(super) ceiling: u64,
    /// The same for the price.
    pub(super) price_ceiling: u64,
    pub model: Option<String>,
    pub price: Option<Arc<Price>>,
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
        let model = match &rule.limit.prices {
            _ if matches!(endpoint, Endpoint::Free | Endpoint::Stored) => None,
            Some(_) => model_of(request)?,
            None => model_of(request).unwrap_or_default(),
        };
        let prices = rule.limit.prices.as_ref();
        let price = prices.and_then(|it| it.find(model.as_deref().unwrap_or_default())).cloned();
        let (ceiling, price_ceiling) = (u64::MAX, u64::MAX);
        Ok(Box::new(Self {
            endpoint,
            estimate,
            ceiling,
            price_ceiling,
            model,
            price,
            must_ask_for_usage,
        }))
    }

    /// Whether the call may use tokens that `limit` has no price for.
    pub fn is_unpriced(&self, limit: &Limit) -> bool {
        let needs_price = match self.endpoint {
            Endpoint::Model | Endpoint::Completions => true,
            Endpoint::Unknown => !limit.allows_unmetered,
            Endpoint::Free | Endpoint::Stored | Endpoint::Unmetered(_) => false,
        };
        needs_price && self.price.is_none() && limit.prices.is_some()
    }

    pub fn prompt(&self) -> u64 {
        self.estimate.prompt
    }

    /// The price of `tokens`, in billionths of a dollar, if the prompt is as large as estimated.
    pub(super) fn price_of(&self, tokens: u64) -> u64 {
        let usage = Usage::default().filled(tokens, self.prompt());
        self.price.as_ref().map_or(0, |price| price.of(usage, None).nanos())
    }
}
