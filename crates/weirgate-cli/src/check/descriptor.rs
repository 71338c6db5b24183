//! `weirgate check --descriptor`: which limit each of a request's descriptors matches.

use std::fmt::Write;

use anyhow::Result;
use weirgate_rules::config::{Config, UserError};
use weirgate_rules::descriptors::message::Descriptor;
use weirgate_rules::descriptors::{self, Domain, Domains, Target, targets};
use weirgate_rules::rules::Rules;
use weirgate_rules::text::{printable, suggestion};

#[derive(clap::Args)]
#[group(skip)]
pub struct DescriptorArgs {
    /// A descriptor to try on Envoy's files, such as 'route=login,remote_address=192.0.2.1'; repeat
    /// it for each descriptor of a request
    #[arg(long, value_name = "ENTRIES", conflicts_with_all = ["request", "all"])]
    pub descriptor: Vec<String>,
    /// The descriptors' domain, if there are several
    #[arg(long, value_name = "NAME", requires = "descriptor")]
    domain: Option<String>,
}

pub fn explain(
    out: &mut String,
    args: &DescriptorArgs,
    config: &Config,
    domains: &Domains,
) -> Result<()> {
    let parse = |text: &String| {
        descriptors::parse(text).map_err(|why| UserError(format!("--descriptor: {why}")))
    };
    let descriptors: Vec<Descriptor> =
        args.descriptor.iter().map(parse).collect::<Result<_, _>>()?;
    let domain = descriptors::domain_named(args.domain.as_deref(), domains)
        .map_err(|why| UserError(format!("--domain: {why}")))?;
    let rules = Rules::new(config.rules.clone(), |name, limit| limit.limiter(name));
    let targets = targets(&descriptors, domain, &rules, &config.settings.clients);
    for (descriptor, target) in descriptors.iter().zip(&targets) {
        // Values may be secrets.
        let keys: Vec<String> =
            descriptor.entries.iter().map(|entry| printable(&entry.key)).collect();
        write!(out, "{} ", keys.join(","))?;
        match target {
            Target { found: Some(found), rate_limit, .. } => {
                let limit = &found.rule.limit;
                let is_quota =
                    config.settings.envoy.quota_mode || rate_limit.is_some_and(|its| its.is_quota);
                writeln!(out, "matches {}", found.rule.limiter.name())?;
                writeln!(out, "  limit    {limit}{}", if is_quota { ", quota mode" } else { "" })?;
                writeln!(out, "  counted  as {}", limit.show(&found.key))?;
            }
            Target { is_replaced: true, .. } => {
                writeln!(out, "matches no limit: another descriptor's limit replaces its own")?;
            }
            _ if target.is_unlimited() => writeln!(out, "is unlimited")?,
            _ => writeln!(out, "matches no limit: {}", why_none(descriptor, domain))?,
        }
    }
    Ok(())
}

fn why_none(descriptor: &Descriptor, domain: &Domain) -> String {
    let passed: Vec<_> = domain.top.walk(&descriptor.entries).collect();
    let level = passed.last().map_or(&domain.top, |node| &node.below);
    let Some(entry) = descriptor.entries.get(passed.len()) else {
        return match level.keys().next() {
            Some(_) => {
                "its descriptor has no rate_limit, and those below that need more entries".into()
            }
            None => "its descriptor has no rate_limit".into(),
        };
    };
    let key = printable(&entry.key);
    let depth = if passed.is_empty() { "at the top" } else { "at that level" };
    match level.keys().next() {
        None if !passed.is_empty() => {
            format!("the file ends before the entry {key}, and a limit holds only at its own depth")
        }
        _ if level.has_key(&entry.key) => format!("no {key} {depth} has this value"),
        _ => format!("there is no key {key} {depth}{}", suggestion(&key, level.keys())),
    }
}
