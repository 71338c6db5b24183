//! Which rules a request meets, and what it is charged. Serving, checking and replaying share this.

mod conditions;
mod index;
mod key;
mod limit;
mod lookup;
mod matches;
mod path;
mod pattern;
mod request;
mod rule;
mod usage;

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::AHashMap;
use unicode_normalization::UnicodeNormalization;
use weirgate::Limiter;
use weirgate::http::{Head, Rejection};

pub use self::conditions::Conditions;
use self::conditions::Demand;
use self::index::Index;
pub use self::key::Part;
pub use self::limit::{KeyDigest, Limit, MOST_QUOTAS, Tiers, is_rate};
pub use self::matches::{Charged, Match, Matches, settle_by_status};
pub use self::path::Target;
pub use self::pattern::Wildcard;
pub use self::request::{Client, Request, bearer_token};
pub use self::rule::{LimitingRule, Rule};
pub use self::usage::UsagePath;
use self::usage::UsagePaths;

pub enum Judgement<'a> {
    Exempt(&'a str),
    Limited(Matches<'a>),
}

pub struct Rules {
    pub exemptions: Vec<Rule>,
    pub limiting: Vec<Arc<LimitingRule>>,
    pub usage_paths: UsagePaths,
    /// Every header that some rule reads.
    pub headers_read: BTreeSet<String>,
    /// The headers in which a trusted proxy names a tier.
    pub tier_headers: BTreeSet<String>,
    /// Whether some rule looks at the method, the host or the path.
    pub reads_request_line: bool,
    /// Whether a path's readings can decide that a request is refused.
    limits_by_path: bool,
    /// Places in `limiting`.
    by_name: AHashMap<String, usize>,
    exemption_index: Index,
    limiting_index: Index,
}

impl Rules {
    /// `limiter_for` gives the limiter of a rule, from its name and limit.
    pub fn new(rules: Vec<Rule>, mut limiter_for: impl FnMut(&str, &Limit) -> Limiter) -> Self {
        let mut exemptions = Vec::new();
        let mut limiting = Vec::new();
        for rule in rules {
            let Some(limit) = rule.limit else {
                exemptions.push(rule);
                continue;
            };
            let limiter = limiter_for(&rule.name, &limit);
            let at = limiting.len();
            limiting.push(Arc::new(LimitingRule {
                at,
                conditions: rule.conditions,
                limit,
                limiter,
            }));
        }
        let tier_headers =
            limiting.iter().filter_map(|rule| rule.limit.tiers.header.clone()).collect();
        let exempting: Vec<_> = exemptions.iter().map(|rule| &rule.conditions).collect();
        let counting: Vec<_> = limiting.iter().map(|rule| &rule.conditions).collect();
        let for_requests = limiting.iter().filter(|rule| !rule.limit.is_custom());
        let mut rules = Self {
            headers_read: BTreeSet::new(),
            tier_headers,
            usage_paths: UsagePaths::new(&limiting),
            reads_request_line: limiting.iter().any(|rule| rule.tells_paths_apart())
                || exempting.iter().chain(&counting).any(|rule| rule.read_request_line()),
            limits_by_path: limiting
                .iter()
                .any(|rule| rule.tells_paths_apart() && !rule.limit.shadow),
            by_name: limiting.iter().map(|rule| (rule.limiter.name().into(), rule.at)).collect(),
            exemption_index: Index::new(&exempting, (0..exempting.len()).collect()),
            limiting_index: Index::new(&counting, for_requests.map(|rule| rule.at).collect()),
            exemptions,
            limiting,
        };
        rules.headers_read =
            rules.needs().flat_map(|(_, headers)| headers).map(str::to_owned).collect();
        rules
    }

    /// CGI and WSGI servers read `X_API_Key` as `X-API-Key`, which we would not have counted.
    pub fn reads_twin_of(&self, header: &str) -> bool {
        !self.headers_read.is_empty()
            && header.contains('_')
            && !self.headers_read.contains(header)
            && self.headers_read.contains(&header.replace('_', "-"))
    }

    pub fn named(&self, name: &str) -> Option<&Arc<LimitingRule>> {
        let composed = || self.by_name.get(&name.nfc().collect::<String>());
        self.by_name.get(name).or_else(composed).map(|&at| &self.limiting[at])
    }

    /// Whether it has a rule that limits, or a tier in one, that `other` lacks.
    pub fn has_names_beyond(&self, other: &Self) -> bool {
        self.limiting.iter().any(|rule| {
            other.named(rule.limiter.name()).is_none_or(|same| {
                let mut tiers = rule.limit.tiers.plans.iter();
                tiers.any(|(name, _)| same.limit.tiers.named(name.as_bytes()).is_none())
            })
        })
    }

    /// The rules that have a tier of this name.
    pub fn with_tier<'a>(&'a self, tier: &'a str) -> impl Iterator<Item = &'a Arc<LimitingRule>> {
        self.limiting.iter().filter(|rule| rule.limit.tiers.named(tier.as_bytes()).is_some())
    }

    /// Each rule's name, and the headers that it reads.
    pub fn needs(&self) -> impl Iterator<Item = (&str, BTreeSet<&str>)> {
        let exemptions = self
            .exemptions
            .iter()
            .map(|rule| (&*rule.name, rule.conditions.headers_read().collect()));
        exemptions.chain(self.limiting.iter().map(|rule| {
            let LimitingRule { limiter, conditions, limit, .. } = &**rule;
            let of_key = limit.key.iter().filter_map(Part::header);
            let headers =
                conditions.headers_read().chain(of_key).chain(limit.tiers.header.as_deref());
            (limiter.name(), headers.collect())
        }))
    }

    pub fn judge(&self, request: &Request<'_, impl Head>) -> Result<Judgement<'_>, Rejection> {
        let mut exemptions =
            self.exemption_index.candidates(request).into_iter().map(|at| &self.exemptions[at]);
        if let Some(rule) =
            exemptions.find(|rule| rule.conditions.hold(request, Demand::EveryReading))
        {
            return Ok(Judgement::Exempt(&rule.name));
        }
        if self.limits_by_path && request.target.has_too_many_readings() {
            return Err(Rejection::bad_request(
                "the path can be read in too many ways for its length; write it without .. ; \\ or %2F",
            ));
        }
        let mut matches = Matches::default();
        for rule in self.limiting_index.candidates(request).into_iter().map(|at| &self.limiting[at])
        {
            if rule.conditions.hold(request, Demand::AnyReading) {
                match rule.limit.identify(request, &rule.conditions) {
                    Ok((key, tier)) => matches.0.push(Match::new(rule, key, tier)),
                    Err(_) if rule.limit.shadow => {}
                    Err(rejection) => return Err(rejection),
                }
            }
        }
        Ok(Judgement::Limited(matches))
    }
}
