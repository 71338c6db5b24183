//! Reading a rule's `tiers`.

use std::str::FromStr;

use weirgate::{Algorithm, KeyDigest, Quota};

use super::catalog::misplaced_key_hint;
use super::error::ConfigError;
use super::files::Files;
use super::table::{Item, Table};
use super::{networks, quotas};
use crate::rules::{CLAIM_PREFIX, Part, Spelling, Tier, Tiers, Value, digest_of_claim};

const KEYS: &[&str] = &["limit", "burst", "weight", "keys", "clients", "clients_file", "shared"];

struct Weight(f32);

impl FromStr for Weight {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let weight = text.trim().parse().ok().filter(|weight| (0.01..=1000.0).contains(weight));
        weight.map(Self).ok_or_else(|| format!("{text:?} is not a number from 0.01 to 1000"))
    }
}

/// `first` is the first part of the key. A rule with a capacity gives its quotas as `inherited`, since its
/// tiers may differ only in their weights.
pub(super) fn read(
    table: &Table,
    algorithm: Algorithm,
    inherited: Option<&[Quota]>,
    first: &Part,
    spelling: Spelling,
    files: &Files<'_>,
) -> Result<Tiers, ConfigError> {
    let mut tiers = Tiers::default();
    let mut names = ahash::AHashSet::new();
    for assignment in table.nested("tiers")? {
        let mut tier = assignment.single()?.table()?.clone();
        tier.allow_only(KEYS, misplaced_key_hint)?;
        if !names.insert(assignment.key.to_ascii_lowercase()) {
            return Err(assignment
                .location
                .error("duplicate tier; names are read in any letter case"));
        }
        for item in tier.get("keys").iter().flat_map(|keys| &keys.items) {
            let digest = listed_key(item, first, spelling).map_err(ConfigError::secret)?;
            let listed_before = tiers.by_digest.insert(digest, tiers.all.len());
            if let Some(other) = listed_before.and_then(|at| tiers.all.get(at)) {
                let both = format!("{:?} and {:?}", other.name, assignment.key);
                return Err(item
                    .location
                    .error(format!("this key is in the tiers {both}; keep it in one"))
                    .secret());
            }
        }
        if inherited.is_none() {
            tier.forbid(&["weight"], "while the rule has no capacity; add capacity = \"auto\"")?;
        }
        if tier.get("clients").is_some() || tier.get("clients_file").is_some() {
            tiers.by_address.push(tiers.all.len());
        }
        let quotas = quotas::read(&tier, algorithm, inherited)?;
        tiers.all.push(Tier {
            weight: tier.one("weight")?.map_or(1.0, |Weight(weight)| weight),
            clients: networks::of_clients(&tier, files)?.into(),
            ..Tier::new(assignment.key.clone(), quotas, tier.is_on("shared")?)
        });
    }
    tiers.named_by = table.one("tier")?;
    if !matches!(tiers.named_by, None | Some(Part::Header(_) | Part::Claim(_))) {
        let form =
            "write the header or the claim that names the tier, as in header:X-Plan or jwt:plan";
        return Err(table.error("tier", form));
    }
    if tiers.all.is_empty() {
        table.forbid(&["tier"], "without tiers, as in tiers.pro = { limit = \"1000/1m\" }")?;
    }
    Ok(tiers)
}

/// A claim is no secret, so it may be written out.
fn listed_key(item: &Item, first: &Part, spelling: Spelling) -> Result<KeyDigest, ConfigError> {
    let text: String = item.parse()?;
    match first.named(&text, spelling) {
        _ if !text.starts_with(CLAIM_PREFIX) => item.parse(),
        Some(Value::Claimed(claim)) => Ok(digest_of_claim(&claim)),
        _ => {
            Err(item.location.error("this is a claim, and the rule's key does not start with one"))
        }
    }
}
