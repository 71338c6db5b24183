//! Reads domains and their descriptors into a tree, and creates a rule for each limit.

use std::collections::HashSet;

use super::mapping::{DESCRIPTOR, FILE, Mapping, RATE_LIMIT};
use super::warnings::Warnings;
use super::{rate_limit, yaml};
use crate::config::error::{ConfigError, Location};
use crate::config::rule::MAX_RULES;
use crate::config::settings::Settings;
use crate::descriptors::{
    Counted, Domain, Domains, Level, MAX_ENTRIES, Name, Node, RateLimit, Unit, network_error,
};
use crate::rules::{Action, Conditions, Limit, Part, Rule};
use crate::text::printable;

const MAX_DOMAINS: usize = 1000;

pub(super) struct Builder<'a> {
    settings: &'a Settings,
    pub domains: Domains,
    pub rules: Vec<Rule>,
    pub warnings: Warnings,
    /// How many of `rules` have a limit.
    limiting: usize,
    /// How many of `rules` are implicit: each domain has one for the limits that Envoy sends.
    for_sent_limits: usize,
    /// The path of every descriptor so far, to detect duplicates.
    paths: HashSet<String>,
    /// The names of the limits so far.
    names: HashSet<String>,
    /// Each name in a `replaces`, with its file's index and its location.
    replaced: Vec<(String, usize, Location)>,
}

/// The path from a domain down to a descriptor.
#[derive(Clone)]
struct Path {
    name: Name,
    depth: usize,
    counted_by: Vec<(Counted, Part)>,
    is_shared: bool,
}

impl<'a> Builder<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        Self {
            settings,
            domains: Domains::default(),
            rules: Vec::new(),
            warnings: Warnings::default(),
            limiting: 0,
            for_sent_limits: 0,
            paths: HashSet::new(),
            names: HashSet::new(),
            replaced: Vec::new(),
        }
    }

    pub fn add_document(&mut self, document: &yaml::Node) -> Result<(), ConfigError> {
        let mapping = Mapping::of(document, &FILE, &mut self.warnings)?;
        let name = mapping.text("domain")?;
        if name.is_empty() {
            return Err(mapping.error("domain", "this needs a domain, as in domain: edge"));
        }
        let path =
            Path { name: Name::of_domain(name), depth: 0, counted_by: vec![], is_shared: false };
        let mut domain = match self.domains.remove(name) {
            Some(domain) if self.settings.envoy.merge_domains => domain,
            Some(_) => {
                let why =
                    format!("duplicate domain {name:?}; to join the two, give --merge-domains");
                return Err(mapping.error("domain", why));
            }
            None if self.domains.len() == MAX_DOMAINS => {
                return Err(
                    mapping.error("domain", format!("there are more than {MAX_DOMAINS} domains"))
                );
            }
            None => {
                Domain { top: Level::default(), for_sent_limits: self.add_rule_for_sent(&path)? }
            }
        };
        self.add_level(&mut domain.top, &mapping, &path)?;
        self.domains.insert(name.into(), domain);
        Ok(())
    }

    /// Warns of each `replaces` that names no limit. Call it after the last document.
    pub fn check_replaced_names(&mut self) {
        for (_, file, location) in
            self.replaced.iter().filter(|(name, ..)| !self.names.contains(name))
        {
            self.warnings.file = *file;
            self.warnings.add(location, "no limit has the name that this replaces");
        }
    }

    /// Adds a domain's rule for the limits that Envoy sends. The rule has a quota for each unit,
    /// only so that the admin API finds those counters.
    fn add_rule_for_sent(&mut self, path: &Path) -> Result<usize, ConfigError> {
        let quotas: Vec<_> = Unit::KNOWN.iter().filter_map(|unit| unit.quota(u32::MAX)).collect();
        let limit = rate_limit::of_quotas(&quotas, self.settings)?;
        let limit = Limit { key: vec![Part::Descriptor], ..limit };
        self.for_sent_limits += 1;
        let scope = "descriptors that come with a limit";
        Ok(self.add_limiting(&path.name.for_sent_limits(), scope, limit))
    }

    fn add_level(
        &mut self,
        level: &mut Level,
        parent: &Mapping<'_>,
        above: &Path,
    ) -> Result<(), ConfigError> {
        for item in parent.list("descriptors")? {
            let mapping = Mapping::of(item, &DESCRIPTOR, &mut self.warnings)?;
            let key = mapping.text("key")?;
            let value = mapping.text("value")?;
            if let Some(why) = network_error(key.as_bytes(), value.as_bytes()) {
                return Err(mapping.error("value", why));
            }
            let path = above.below(key, value, &mapping)?;
            if !self.paths.insert(path.name.as_str().into()) {
                let why = "duplicate descriptor: another one here has this key and value";
                return Err(mapping.error("key", why));
            }
            let mut node =
                Node { rate_limit: self.rate_limit(&mapping, &path)?, below: Level::default() };
            self.warn_of_unused_keys(&mapping)?;
            if self.rules.len() - self.for_sent_limits > MAX_RULES {
                return Err(item.error(format!("there are more than {MAX_RULES} descriptors")));
            }
            self.add_level(&mut node.below, &mapping, &path)?;
            level.insert(key, value, node);
        }
        Ok(())
    }

    fn rate_limit(
        &mut self,
        descriptor: &Mapping<'_>,
        path: &Path,
    ) -> Result<Option<RateLimit>, ConfigError> {
        let Some(node) = descriptor.get("rate_limit") else {
            if descriptor.list("descriptors")?.is_empty() {
                self.add_rule(&path.name, path.name.entries(), Action::Exempt);
            }
            return Ok(None);
        };
        let mapping = Mapping::of(node, &RATE_LIMIT, &mut self.warnings)?;
        let is_shadow = descriptor.is_on("shadow_mode")?;
        let (counted_by, mut key): (Vec<_>, Vec<_>) = path.counted_by.iter().cloned().unzip();
        if key.is_empty() {
            key.push(Part::Global);
        }
        let rule = match rate_limit::read(&mapping, self.settings, &mut self.warnings)? {
            Some(limit) => {
                let limit = Limit { key, shadow: is_shadow, ..limit };
                Some(self.add_limiting(&path.name, path.name.entries(), limit))
            }
            None => {
                self.add_rule(&path.name, path.name.entries(), Action::Exempt);
                None
            }
        };
        let name = mapping.text("name")?.to_owned();
        self.names.insert(name.clone());
        let replaces = rate_limit::replaces(&mapping, &mut self.warnings)?;
        let location = |name: &String| {
            (name.clone(), self.warnings.file, mapping.location("replaces").clone())
        };
        self.replaced.extend(replaces.iter().map(location));
        Ok(Some(RateLimit {
            rule,
            counted_by,
            is_shared: path.is_shared,
            is_shadow,
            is_quota: descriptor.is_on("quota_mode")?,
            name,
            replaces,
            metadata: descriptor.json("metadata")?,
        }))
    }

    /// Returns the rule's index among the rules that have a limit.
    fn add_limiting(&mut self, name: &Name, scope: &str, mut limit: Limit) -> usize {
        limit.shadow |= self.settings.envoy.shadow_mode;
        self.add_rule(name, scope, Action::Limit(limit.into()));
        self.limiting += 1;
        self.limiting - 1
    }

    fn add_rule(&mut self, name: &Name, scope: &str, action: Action) {
        let conditions = Conditions::of_descriptor(scope);
        self.rules.push(Rule { name: name.as_str().into(), conditions, action });
    }

    fn warn_of_unused_keys(&mut self, descriptor: &Mapping<'_>) -> Result<(), ConfigError> {
        let mut warn = |key: &str, why: &str| {
            self.warnings.add(descriptor.location(key), format!("{key} {why}"));
        };
        for key in ["detailed_metric", "value_to_metric"] {
            if descriptor.is_on(key)? {
                warn(
                    key,
                    "has no effect, since the labels of metrics come from the configuration only",
                );
            }
        }
        let has_metadata = descriptor.get("metadata").is_some();
        if descriptor.get("rate_limit").is_some() {
            if has_metadata && !self.settings.envoy.dynamic_metadata {
                warn("metadata", "has no effect without --dynamic-metadata");
            }
            return Ok(());
        }
        if descriptor.has("rate_limit") {
            warn("rate_limit", "is empty, so nothing is limited here; indent its keys below it");
        }
        let written = [
            ("shadow_mode", descriptor.is_on("shadow_mode")?),
            ("quota_mode", descriptor.is_on("quota_mode")?),
            ("metadata", has_metadata),
        ];
        for (key, _) in written.into_iter().filter(|&(_, is_set)| is_set) {
            warn(key, "has no effect without a rate_limit beside it; it is not inherited");
        }
        Ok(())
    }
}

impl Path {
    fn below(&self, key: &str, value: &str, mapping: &Mapping<'_>) -> Result<Self, ConfigError> {
        if key.is_empty() {
            return Err(mapping.error("key", "this needs a key, as in key: remote_address"));
        }
        if self.depth == MAX_ENTRIES {
            return Err(
                mapping.error("key", format!("descriptors have at most {MAX_ENTRIES} levels"))
            );
        }
        let mut path =
            Self { name: self.name.below(key, value), depth: self.depth + 1, ..self.clone() };
        let shown = printable(key.as_bytes());
        if key.contains('*') {
            path.counted_by.push((Counted::Key(self.depth), Part::Entry(format!("key {shown}"))));
        }
        let has_wildcard = key.contains('*') || value.contains('*');
        if mapping.is_on("share_threshold")? {
            if !has_wildcard {
                let why = "share_threshold needs a * in the key or the value";
                return Err(mapping.error("share_threshold", why));
            }
            path.is_shared = true;
        } else if has_wildcard || value.is_empty() {
            path.counted_by.push((Counted::Value(self.depth), Part::Entry(shown)));
        }
        Ok(path)
    }
}
