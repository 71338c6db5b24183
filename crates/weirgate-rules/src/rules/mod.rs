//! Which rules a request matches, and what it is charged. Serving, checking and replaying share this.

mod attributes;
mod conditions;
mod endpoint;
mod estimate;
mod host;
mod identity;
mod index;
mod key;
mod limit;
mod lookup;
mod match_mode;
mod matches;
mod matching;
mod method;
mod model_call;
mod page;
mod path;
mod pattern;
mod prices;
mod request;
mod reserve;
mod rule;
mod tiers;
mod usage;
mod usage_path;
mod value;
mod written_quota;

use std::collections::BTreeSet;
use std::sync::Arc;

use ahash::AHashMap;
use unicode_normalization::UnicodeNormalization;
use weirgate::Limiter;

pub use self::attributes::{Attributes, BodyState, Token};
pub use self::conditions::Conditions;
pub use self::endpoint::Endpoint;
pub use self::host::{host, unify_host};
pub use self::identity::{Identity, Member, Newcomer, digest_of_claim};
use self::index::Index;
pub use self::key::Part;
pub use self::limit::{Limit, MAX_QUOTAS};
use self::match_mode::MatchMode;
pub use self::matches::{Match, Matches};
pub use self::matching::{MatchOutcome, Need};
pub use self::method::Methods;
use self::method::OVERRIDE_FIELD;
pub use self::model_call::ModelCall;
pub use self::page::Page;
pub use self::path::{Target, segments};
pub use self::pattern::{Case, PathPattern, Wildcard};
pub use self::prices::{OwnPrices, Prices};
pub use self::request::{Client, Request, bearer_token};
pub use self::rule::{Action, LimitingRule, Rule, RuleList};
pub use self::tiers::{Tier, Tiers};
use self::usage::UsagePaths;
pub use self::usage_path::UsagePath;
pub use self::value::{CLAIM_PREFIX, Spelling, Value};
pub use self::written_quota::{WrittenQuota, is_plain, rate_text, shortest_text};
use crate::content::Field;

pub struct Rules {
    pub exemptions: RuleList,
    pub denials: RuleList,
    pub limiting: Vec<Arc<LimitingRule>>,
    pub usage_paths: UsagePaths,
    /// Every claim that some rule reads.
    pub claims_read: Vec<String>,
    /// Every field of the body that some rule reads.
    fields_read: Vec<Field>,
    /// `fields_read`, and `_method` if a method override can matter.
    fields_found: Vec<Field>,
    /// Every header that some rule reads.
    pub headers_read: BTreeSet<String>,
    /// The headers in which a trusted proxy names a tier.
    pub tier_headers: BTreeSet<String>,
    /// Whether some rule looks at the method, the host, the path or the query.
    pub reads_request_line: bool,
    pub has_pages: bool,
    pub has_delays: bool,
    pub has_shadows: bool,
    pub has_upstream_keys: bool,
    /// Whether some rule counts a language model's tokens.
    pub has_models: bool,
    /// Whether some enforced limit depends on how the path is interpreted.
    limits_by_path: bool,
    /// Indices into `limiting`.
    by_name: AHashMap<String, usize>,
    limiting_index: Index,
}

impl Rules {
    /// `limiter_for` gives the limiter of a rule, from its name and limit.
    pub fn new(rules: Vec<Rule>, mut limiter_for: impl FnMut(&str, &Limit) -> Limiter) -> Self {
        let fields_read = fields_read(&rules);
        let reads_override = rules.iter().any(|rule| {
            let is_exempt = matches!(rule.action, Action::Exempt);
            let mode = if is_exempt { MatchMode::All } else { MatchMode::Any };
            rule.conditions.methods.depend_on_override(mode)
        });
        let for_override =
            Some(&*OVERRIDE_FIELD).filter(|it| reads_override && !fields_read.contains(it));
        let fields_found = fields_read.iter().chain(for_override).cloned().collect();
        let reads_request_line = rules.iter().any(|rule| rule.conditions.read_request_line());
        let mut exemptions = Vec::new();
        let mut denials = Vec::new();
        let mut limiting = Vec::new();
        for rule in rules {
            match rule.action {
                Action::Exempt => exemptions.push(rule),
                Action::Deny => denials.push(rule),
                Action::Limit(limit) => {
                    let limiter = limiter_for(&rule.name, &limit);
                    let rule = LimitingRule::new(limiting.len(), rule.conditions, *limit, limiter);
                    limiting.push(Arc::new(rule));
                }
            }
        }
        let limits = || limiting.iter().map(|rule| &rule.limit);
        let claims_read: BTreeSet<&str> = limits().flat_map(Limit::claims).collect();
        let counting: Vec<_> = limiting.iter().map(|rule| &rule.conditions).collect();
        let for_requests = limiting.iter().filter(|rule| !rule.limit.is_custom());
        let mut rules = Self {
            claims_read: claims_read.into_iter().map(str::to_owned).collect(),
            fields_read,
            fields_found,
            has_pages: limits().any(|limit| limit.page.is_some()),
            has_delays: limits().any(Limit::may_wait),
            has_shadows: limits().any(|limit| limit.shadow),
            has_upstream_keys: limits().any(|limit| limit.upstream_key.is_some()),
            has_models: limits().any(Limit::is_for_model),
            headers_read: BTreeSet::new(),
            tier_headers: limits()
                .filter_map(|limit| limit.tiers.header())
                .map(str::to_owned)
                .collect(),
            usage_paths: UsagePaths::new(&limiting),
            reads_request_line: reads_request_line
                || limiting
                    .iter()
                    .flat_map(|rule| rule.limit.parts())
                    .any(|part| matches!(part, Part::Path | Part::Query(_))),
            limits_by_path: limiting
                .iter()
                .any(|rule| rule.tells_paths_apart() && !rule.limit.shadow),
            by_name: limiting.iter().map(|rule| (rule.limiter.name().into(), rule.at)).collect(),
            limiting_index: Index::new(&counting, for_requests.map(|rule| rule.at).collect()),
            exemptions: RuleList::new(exemptions),
            denials: RuleList::new(denials),
            limiting,
        };
        rules.headers_read =
            rules.needs().flat_map(|(_, headers)| headers).map(str::to_owned).collect();
        rules
    }

    /// How many rules are written in the file.
    pub fn count(&self) -> usize {
        let written = self.limiting.iter().filter(|rule| !rule.limit.is_for_sent_limits());
        written.count() + self.without_limit().count()
    }

    /// The rules that keep a usage record.
    pub fn recording(&self) -> impl Iterator<Item = &Arc<LimitingRule>> {
        self.limiting.iter().filter(|rule| rule.limit.records_usage)
    }

    pub fn without_limit(&self) -> impl Iterator<Item = &Rule> {
        self.exemptions.rules.iter().chain(&self.denials.rules)
    }

    /// Whether some rule reads a token's claims or the body of a request with this method.
    pub fn need_attributes(&self, method: &http::Method) -> bool {
        !(self.claims_read.is_empty() && self.fields_read.is_empty())
            || (!self.fields_found.is_empty() && method == http::Method::POST)
    }

    /// Whether some rule may look into a body.
    pub fn read_bodies(&self) -> bool {
        !self.fields_found.is_empty()
    }

    /// CGI and WSGI servers read `X_API_Key` as `X-API-Key`, which we would not have counted.
    fn reads_dashed_form_of(&self, header: &str) -> bool {
        header.contains('_')
            && !self.headers_read.contains(header)
            && self.headers_read.contains(&header.replace('_', "-"))
    }

    pub fn named(&self, name: &str) -> Option<&Arc<LimitingRule>> {
        let composed = || self.by_name.get(&name.nfc().collect::<String>());
        self.by_name.get(name).or_else(composed).map(|&at| &self.limiting[at])
    }

    /// Whether these rules have a limiting rule, or a tier, that `other` lacks.
    pub fn has_names_beyond(&self, other: &Self) -> bool {
        self.limiting.iter().any(|rule| {
            other.named(rule.limiter.name()).is_none_or(|same| {
                let mut tiers = rule.limit.tiers.all.iter();
                tiers.any(|tier| same.limit.tiers.named(tier.name.as_bytes()).is_none())
            })
        })
    }

    /// The rules that have a tier of this name.
    pub fn with_tier<'a>(
        &'a self,
        tier: &'a str,
    ) -> impl Iterator<Item = &'a Arc<LimitingRule>> + Clone {
        self.limiting.iter().filter(|rule| rule.limit.tiers.named(tier.as_bytes()).is_some())
    }

    /// Each rule's name, and the headers that it reads.
    pub fn needs(&self) -> impl Iterator<Item = (&str, BTreeSet<&str>)> {
        let others = self
            .without_limit()
            .map(|rule| (&*rule.name, rule.conditions.headers_read().collect()));
        others.chain(self.limiting.iter().map(|rule| {
            let of_limit = rule.limit.parts().filter_map(Part::header);
            (rule.limiter.name(), rule.conditions.headers_read().chain(of_limit).collect())
        }))
    }
}

/// The fields of the body that `rules` read, without duplicates.
pub fn fields_read(rules: &[Rule]) -> Vec<Field> {
    let mut fields: Vec<Field> = rules.iter().flat_map(Rule::fields).cloned().collect();
    fields.sort_by_cached_key(Field::to_string);
    fields.dedup();
    fields
}
