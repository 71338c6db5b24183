//! Which rules a request meets, and what it is charged. Serving, checking and replaying share this.

mod conditions;
mod index;
mod key;
mod limit;
mod lookup;
mod path;
mod pattern;
mod request;

use std::collections::BTreeSet;

use ahash::AHashMap;
use smallvec::SmallVec;
use unicode_normalization::UnicodeNormalization;
use weirgate::http::{Head, Rejection};
use weirgate::{Charge, Decision, Key, Limiter, Pending, Receipt};

pub use self::conditions::Conditions;
use self::conditions::Doubt;
use self::index::Index;
pub use self::key::Part;
pub use self::limit::{KeyDigest, Limit, Plan, Tiers};
pub use self::path::Target;
pub use self::pattern::Wildcard;
pub use self::request::{Client, Request, bearer_token};

#[derive(Clone)]
pub struct Rule {
    pub name: String,
    pub conditions: Conditions,
    /// `None` for a rule that exempts.
    pub limit: Option<Limit>,
}

impl Rule {
    pub fn scope(&self) -> String {
        scope(&self.conditions, self.limit.as_ref())
    }
}

/// A rule that limits, with the limiter that counts for it.
pub struct Counted {
    /// Its place among the counted rules.
    pub at: usize,
    pub conditions: Conditions,
    pub limit: Limit,
    pub limiter: Limiter,
}

impl Counted {
    pub fn scope(&self) -> String {
        scope(&self.conditions, Some(&self.limit))
    }

    fn tells_paths_apart(&self) -> bool {
        !self.conditions.paths.is_empty() || self.limit.key.contains(&Part::Path)
    }
}

/// Which requests a rule is for, in words.
fn scope(conditions: &Conditions, limit: Option<&Limit>) -> String {
    if limit.is_some_and(Limit::is_custom) { "the JSON API".into() } else { conditions.to_string() }
}

/// A rule that a request meets.
pub struct Met<'a> {
    pub rule: &'a Counted,
    pub key: Key,
    pub tier: Option<&'a Plan>,
}

impl Met<'_> {
    pub fn charge(&self) -> Charge {
        let charge = self.rule.limiter.charge(self.key).cost(self.rule.limit.cost);
        match self.tier {
            Some((_, quotas)) => charge.plan(quotas.iter().copied()),
            None => charge,
        }
    }
}

pub enum Judgement<'a> {
    Exempt(&'a str),
    Limited(Meeting<'a>),
}

/// All the rules that one request meets, in the order of the file.
#[derive(Default)]
pub struct Meeting<'a>(pub SmallVec<[Met<'a>; 2]>);

impl Meeting<'_> {
    /// Charges them all or none, with a receipt if the response's status can undo a charge.
    pub fn charge(&self) -> Option<Pending<(Decision, Option<Receipt>)>> {
        if let [Met { rule, key, tier: None }] = &self.0[..]
            && rule.limit.cost == 1
            && rule.limit.count_on.is_empty()
        {
            // The same as below, and quicker.
            return Some(rule.limiter.check(*key).map(|decision| (decision, None)));
        }
        let charge = self.0.iter().map(Met::charge).reduce(Charge::and)?;
        Some(if self.0.iter().all(|met| met.rule.limit.count_on.is_empty()) {
            charge.check().map(|decision| (decision, None))
        } else {
            charge.reserve().map(|(decision, receipt)| (decision, Some(receipt)))
        })
    }

    /// Refunds the rules that do not count `status`, without waiting for the store.
    pub fn settle(&self, receipt: Receipt, status: u16) {
        let is_free = |name: &str| {
            self.0
                .iter()
                .any(|met| met.rule.limiter.name() == name && !met.rule.limit.counts(status))
        };
        drop(receipt.only(is_free).refund());
    }
}

pub struct Rules {
    pub exemptions: Vec<Rule>,
    pub counted: Vec<Counted>,
    /// Every header that some rule reads.
    pub headers_read: BTreeSet<String>,
    /// The headers in which a trusted proxy names a tier.
    pub tier_headers: BTreeSet<String>,
    /// Whether some rule looks at the method, the host or the path.
    pub reads_request_line: bool,
    /// Whether a path's readings can decide that a request is refused.
    limits_by_path: bool,
    /// Places in `counted`.
    by_name: AHashMap<String, usize>,
    exemption_index: Index,
    counted_index: Index,
}

impl Rules {
    /// `equip` gives each limiter its store and observers.
    pub fn new(rules: Vec<Rule>, mut equip: impl FnMut(Limiter, &Limit) -> Limiter) -> Self {
        let (mut exemptions, mut counted) = (Vec::new(), Vec::new());
        for rule in rules {
            let Some(limit) = rule.limit else {
                exemptions.push(rule);
                continue;
            };
            let limiter = equip(limit.limiter(&rule.name), &limit);
            counted.push(Counted {
                at: counted.len(),
                conditions: rule.conditions,
                limit,
                limiter,
            });
        }
        let tier_headers =
            counted.iter().filter_map(|rule| rule.limit.tiers.header.clone()).collect();
        let exempting: Vec<_> = exemptions.iter().map(|rule| &rule.conditions).collect();
        let counting: Vec<_> = counted.iter().map(|rule| &rule.conditions).collect();
        let for_requests = counted.iter().filter(|rule| !rule.limit.is_custom());
        let mut rules = Self {
            headers_read: BTreeSet::new(),
            tier_headers,
            reads_request_line: counted.iter().any(Counted::tells_paths_apart)
                || exempting.iter().chain(&counting).any(|rule| rule.read_request_line()),
            limits_by_path: counted
                .iter()
                .any(|rule| rule.tells_paths_apart() && !rule.limit.shadow),
            by_name: counted.iter().map(|rule| (rule.limiter.name().into(), rule.at)).collect(),
            exemption_index: Index::new(&exempting, (0..exempting.len()).collect()),
            counted_index: Index::new(&counting, for_requests.map(|rule| rule.at).collect()),
            exemptions,
            counted,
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

    pub fn named(&self, name: &str) -> Option<&Counted> {
        let composed = || self.by_name.get(&name.nfc().collect::<String>());
        self.by_name.get(name).or_else(composed).map(|&at| &self.counted[at])
    }

    /// Each rule's name, and the headers that it reads.
    pub fn needs(&self) -> impl Iterator<Item = (&str, BTreeSet<&str>)> {
        let exemptions = self
            .exemptions
            .iter()
            .map(|rule| (&*rule.name, rule.conditions.headers_read().collect()));
        exemptions.chain(self.counted.iter().map(
            |Counted { limiter, conditions, limit, .. }| {
                let counting =
                    limit.key.iter().filter_map(Part::header).chain(limit.tiers.header.as_deref());
                (limiter.name(), conditions.headers_read().chain(counting).collect())
            },
        ))
    }

    pub fn judge(&self, request: &Request<'_, impl Head>) -> Result<Judgement<'_>, Rejection> {
        let mut exemptions =
            self.exemption_index.candidates(request).into_iter().map(|at| &self.exemptions[at]);
        if let Some(rule) = exemptions.find(|rule| rule.conditions.hold(request, Doubt::Fails)) {
            return Ok(Judgement::Exempt(&rule.name));
        }
        if self.limits_by_path && request.target.has_too_many_readings() {
            return Err(Rejection::bad_request(
                "the path can be read in too many ways for its length; write it without .. ; \\ or %2F",
            ));
        }
        let mut meeting = Meeting(SmallVec::new());
        for rule in self.counted_index.candidates(request).into_iter().map(|at| &self.counted[at]) {
            if rule.conditions.hold(request, Doubt::Holds) {
                match rule.limit.identify(request, &rule.conditions) {
                    Ok((key, tier)) => meeting.0.push(Met { rule, key, tier }),
                    Err(_) if rule.limit.shadow => {}
                    Err(rejection) => return Err(rejection),
                }
            }
        }
        Ok(Judgement::Limited(meeting))
    }
}
