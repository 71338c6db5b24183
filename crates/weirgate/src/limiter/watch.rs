//! What a limiter obeys of its store's registry.

use std::sync::Once;
use std::time::Duration;

use super::bans::Bans;
use crate::name::Name;
use crate::store::{Ban, Override, Registry};
use crate::{Key, Pending};

#[derive(Clone)]
pub(super) struct Watch {
    pub registry: Registry,
    pub bans: Option<Bans>,
    pub has_overrides: bool,
    pub has_pauses: bool,
}

impl Watch {
    pub fn new(registry: Registry) -> Self {
        Self { registry, bans: None, has_overrides: false, has_pauses: false }
    }

    /// If so, a check needs more than its counters.
    #[inline(always)]
    pub fn may_apply(&self, name: &Name, key: &Key) -> bool {
        self.registry.may_have(key) && self.applies(name, *key)
    }

    #[inline(never)]
    fn applies(&self, name: &str, key: Key) -> bool {
        self.override_of(name, &key).is_some()
            || self.ban_of(name, &key, true).is_some()
            || self.pause_of(name, &key).is_some()
    }

    /// One that gives quotas.
    pub fn override_of(&self, name: &str, key: &Key) -> Option<Override> {
        let found = self.has_overrides.then(|| self.registry.find_override(name, key))?;
        found.filter(|found| !found.quotas().is_empty())
    }

    pub fn ban_of(&self, name: &str, key: &Key, is_shadow: bool) -> Option<Ban> {
        self.bans.as_ref()?;
        self.registry.find_ban(name, key).filter(|ban| ban.binds(is_shadow))
    }

    pub fn pause_of(&self, name: &str, key: &Key) -> Option<Duration> {
        self.has_pauses.then(|| self.registry.find_pause(name, key))?
    }

    /// Bans `key`, unless it is banned. There may be no ban afterwards if the registry is full.
    pub fn offend(&self, name: &str, key: Key, is_shadow: bool) -> Pending<()> {
        let Some(bans) = self.bans.clone().filter(|bans| !bans.spare(&key)) else {
            return Pending::ready(());
        };
        let registry = self.registry.clone();
        let name = name.to_owned();
        self.registry.offend(bans.offence(&name, &key, is_shadow)).map(move |result| match result {
            Ok(true) => registry.find_ban(&name, &key).iter().for_each(|ban| bans.report(ban)),
            Ok(false) => {}
            Err(cause) => {
                static LOGGED: Once = Once::new();
                LOGGED.call_once(|| {
                    tracing::warn!(%cause, "keys are refused without a ban until others have ended");
                });
            }
        })
    }
}
