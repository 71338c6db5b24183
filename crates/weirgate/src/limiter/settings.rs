use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use super::event::{self, Observer};
use super::line::Lines;
use crate::decision::{INLINE, Name};
use crate::store::{Rule, Store};
use crate::{Error, Key, MemoryStore, Quota, Standing};

/// What a limiter does when its store fails or passes its deadline.
///
/// Where limiters are charged together, the strictest of their policies applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnStoreFailure {
    /// The request passes.
    #[default]
    Allow,
    /// This process enforces the whole quota by itself, in memory.
    Local,
    /// The request is refused. Middleware answers 503.
    Deny,
}

impl OnStoreFailure {
    fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Local => "local",
            Self::Deny => "deny",
        }
    }

    pub(super) fn strictness(&self) -> u8 {
        *self as u8
    }
}

/// Reads `allow`, `local` or `deny`, in any letter case.
impl FromStr for OnStoreFailure {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let choices = [Self::Allow, Self::Local, Self::Deny].map(|each| (each.name(), each));
        Error::choose("a failure policy", text, choices)
    }
}

impl fmt::Display for OnStoreFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What the clones of a limiter share.
#[derive(Clone)]
pub(super) struct Settings {
    pub name: SmolStr,
    pub store: Arc<dyn Store>,
    /// The store again, if it is ours in memory.
    pub memory: Option<MemoryStore>,
    pub local: Arc<OnceLock<MemoryStore>>,
    pub on_store_failure: OnStoreFailure,
    pub shadow: bool,
    pub observers: Vec<Observer>,
    pub max_waiters: usize,
    pub lines: Arc<Lines>,
    rules: Vec<Rule>,
    replacement: Arc<Replacement>,
    /// Set if a check needs no more than one counter in memory.
    shortcut: Option<(MemoryStore, Rule)>,
}

/// Quotas that were set at run time. The flag spares other limiters the cost of looking.
#[derive(Default)]
struct Replacement {
    was_set: AtomicBool,
    rules: ArcSwap<Vec<Rule>>,
}

impl Settings {
    pub fn new(name: SmolStr, quota: Quota) -> Self {
        let memory = MemoryStore::new();
        let mut settings = Self {
            rules: vec![Rule::new(name.clone(), quota)],
            name,
            store: Arc::new(memory.clone()),
            memory: Some(memory),
            local: Arc::default(),
            on_store_failure: OnStoreFailure::default(),
            shadow: false,
            observers: Vec::new(),
            max_waiters: 10_000,
            lines: Arc::default(),
            replacement: Arc::default(),
            shortcut: None,
        };
        settings.find_shortcut();
        settings
    }

    pub fn find_shortcut(&mut self) {
        let plain = self.rules.len() == 1 && !self.shadow;
        self.shortcut = self.memory.clone().filter(|_| plain).zip(self.rules.first().cloned());
    }

    /// Decides a check of one counter in memory, or returns `None` if there is more to it.
    #[inline(always)]
    pub fn check_directly(&self, key: &Key, cost: u64) -> Option<Standing> {
        let (store, rule) = self.shortcut.as_ref()?;
        if self.replacement.was_set.load(Ordering::Acquire) {
            return None;
        }
        let reading = store.check(rule, key, cost);
        let standing = || {
            let (name, quota) = (Name::from(&self.name), rule.meter.quota);
            Standing { name, quota, reading, shadow: false, known: true }
        };
        if event::is_wanted(&self.observers) {
            event::report_single(&self.observers, *key, standing());
        }
        Some(standing())
    }

    pub fn local(&self) -> &MemoryStore {
        self.local.get_or_init(|| MemoryStore::builder().clock(self.store.clock()).build())
    }

    pub fn with_rules<T>(&self, read: impl FnOnce(&[Rule]) -> T) -> T {
        if self.replacement.was_set.load(Ordering::Acquire) {
            let replaced = self.replacement.rules.load();
            if !replaced.is_empty() {
                return read(&replaced);
            }
        }
        read(&self.rules)
    }

    /// From here on, quotas that are set at run time reach only the clones of this limiter.
    pub fn add_quotas(&mut self, more: impl IntoIterator<Item = Quota>) {
        let quotas =
            self.with_rules(|rules| rules.iter().map(|r| r.meter.quota).collect::<Vec<_>>());
        self.rules = self.rules_for(quotas.into_iter().chain(more)).collect();
        self.replacement = Arc::default();
    }

    pub fn replace_quotas(&self, quotas: impl IntoIterator<Item = Quota>) {
        self.replacement.rules.store(Arc::new(self.rules_for(quotas).collect()));
        self.replacement.was_set.store(true, Ordering::Release);
        self.lines.nudge_all();
    }

    /// One rule for each counter that `quotas` use.
    pub fn rules_for(&self, quotas: impl IntoIterator<Item = Quota>) -> impl Iterator<Item = Rule> {
        let mut kept: SmallVec<[Quota; INLINE]> = SmallVec::new();
        for quota in quotas {
            match kept.iter_mut().find(|other| other.shares_counter(&quota)) {
                Some(other) => *other = other.stricter(quota),
                None => kept.push(quota),
            }
        }
        kept.into_iter().map(|quota| Rule::new(self.name.clone(), quota))
    }
}
