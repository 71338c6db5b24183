//! A decision's quotas as the policies of response headers and problem bodies.

use std::cell::{OnceCell, RefCell};
use std::fmt::{Display, Write};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderValue;
use percent_encoding::percent_encode_byte;

use crate::name::Name;
use crate::{Decision, Quota, QuotaStatus};

/// A thread remembers the policies of up to 128 kinds of decision.
const CACHE_BITS: u32 = 7;

/// What is the same in all like decisions of the same quotas, and so is written only once.
pub(super) struct Policies {
    sources: Vec<Source>,
    /// The position of each policy's status, and the policy's name. In quotes, the name is a valid string
    /// in JSON and in a Structured Field.
    names: Vec<(usize, String)>,
    /// The value of `RateLimit-Policy`, unless there is no policy.
    pub header: Option<HeaderValue>,
    /// The body of the usual refusal.
    #[cfg_attr(not(feature = "tower"), expect(dead_code))]
    pub problem: OnceCell<Bytes>,
}

/// All that the policies take from a status.
struct Source {
    name: Name,
    quota: Quota,
    is_policy: bool,
    has_room: bool,
}

impl Policies {
    pub fn of(decision: &Decision) -> Rc<Self> {
        type Cache = [Option<Rc<Policies>>; 1 << CACHE_BITS];
        thread_local!(static CACHE: RefCell<Cache> = const { RefCell::new([const { None }; _]) });

        let make = || Rc::new(Self::beside(Names::default(), decision));
        let cached = CACHE.try_with(|cache| {
            let slot = &mut cache.borrow_mut()[slot_of(decision)];
            slot.take_if(|policies| !policies.are_of(decision));
            slot.get_or_insert_with(make).clone()
        });
        cached.unwrap_or_else(|_| make())
    }

    /// The policies under names that differ from the `taken` ones.
    #[cold]
    pub fn beside(mut taken: Names, decision: &Decision) -> Self {
        let all = decision.quotas();
        let (mut sources, mut names, mut header) = (Vec::new(), Vec::new(), String::new());
        for (at, status) in all.iter().enumerate() {
            let (is_policy, has_room) = (is_policy(status, all), status.has_room());
            sources.push(Source {
                name: status.name.clone(),
                quota: status.quota(),
                is_policy,
                has_room,
            });
            if is_policy {
                let name = taken.assign(status, all);
                describe(&mut header, &name, status);
                names.push((at, name));
            }
        }
        let header = HeaderValue::try_from(header).ok().filter(|header| !header.is_empty());
        Self { sources, names, header, problem: OnceCell::new() }
    }

    fn are_of(&self, decision: &Decision) -> bool {
        let all = decision.quotas();
        self.sources.len() == all.len()
            && self.sources.iter().zip(all).all(|(source, status)| {
                source.name == status.name
                    && source.quota == status.quota()
                    && source.has_room == status.has_room()
                    && source.is_policy == is_policy(status, all)
            })
    }

    /// Each policy's name, with its status in `decision`.
    #[inline]
    pub fn iter<'a>(
        &'a self,
        decision: &'a Decision,
    ) -> impl Iterator<Item = (&'a str, &'a QuotaStatus)> {
        let all = decision.quotas();
        self.names.iter().map(move |(at, name)| (&**name, &all[*at]))
    }
}

fn slot_of(decision: &Decision) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let hash = decision.quotas().iter().fold(0_u64, |hash, status| {
        let quota = status.limit() << 1 | u64::from(status.has_room());
        (hash.rotate_left(32) ^ status.name.folded() ^ quota).wrapping_mul(GOLDEN_RATIO)
    });
    (hash >> (64 - CACHE_BITS)) as usize
}

/// Adds an item to the value of `RateLimit-Policy`.
fn describe(header: &mut String, name: &str, status: &QuotaStatus) {
    let (quota, (limit, _)) = (status.quota(), status.enforced());
    let comma = if header.is_empty() { "" } else { ", " };
    _ = write!(header, "{comma}\"{name}\";q={limit}");

    let period = Duration::from_micros(quota.period);
    // Months and years differ in length.
    let has_length = quota.is_rate() || period < Duration::from_hours(28 * 24);
    if quota.is_concurrency() {
        header.push_str(";qu=\"concurrent-requests\"");
    } else if period.subsec_nanos() == 0 && has_length {
        _ = write!(header, ";w={}", period.as_secs());
    }
}

/// Whether the string of a Structured Field can hold `byte` unescaped.
fn is_plain(byte: u8) -> bool {
    matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\' | b'%')
}

pub(super) fn is_shown(status: &QuotaStatus) -> bool {
    // The headers have no unit for money.
    let is_in_units = status.quota().cap().is_some() && !status.quota().is_money();
    status.is_known() && !status.is_shadow() && is_in_units
}

fn have_same_period(one: &QuotaStatus, other: &QuotaStatus) -> bool {
    let [one, other] = [one.quota(), other.quota()];
    let are_rates = one.kind.is_algorithm() && other.kind.is_algorithm();
    one.period == other.period && (are_rates || one.kind == other.kind)
}

/// Where a limiter has checked several keys, only the tightest status stands for the policy.
#[inline]
fn is_policy(status: &QuotaStatus, all: &[QuotaStatus]) -> bool {
    is_shown(status) && (all.len() == 1 || !has_tighter_duplicate(status, all))
}

/// Whether another status of the same policy is tighter. In a tie, the first status wins.
#[inline]
fn has_tighter_duplicate(status: &QuotaStatus, all: &[QuotaStatus]) -> bool {
    let rank = |s: &QuotaStatus| (s.has_room(), s.remaining(), std::ptr::from_ref(s));
    with_same_name(status, all).any(|other| {
        is_shown(other) && have_same_period(other, status) && rank(other) < rank(status)
    })
}

#[inline]
fn with_same_name<'a>(
    status: &'a QuotaStatus,
    all: &'a [QuotaStatus],
) -> impl Iterator<Item = &'a QuotaStatus> {
    all.iter().filter(move |&other| !std::ptr::eq(other, status) && other.name == status.name)
}

/// The policy names in a header so far. Clients compare them without case, and each must be unique.
#[derive(Default)]
pub(super) struct Names(Vec<Vec<u8>>);

impl Names {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reserves the names in an existing header line, such as `"api";r=7, day;r=90`.
    pub fn reserve(&mut self, line: &[u8]) {
        let mut quoted = false;
        let mut escaped = false;
        let ends_item = |&byte: &u8| {
            quoted ^= byte == b'"' && !escaped;
            escaped = byte == b'\\' && !escaped;
            byte == b',' && !quoted
        };
        for item in line.split(ends_item).map(<[u8]>::trim_ascii) {
            let name = match item.strip_prefix(b"\"") {
                Some(string) => string.split(|&byte| byte == b'"').next(),
                None => item.split(|&byte| byte == b';').next(),
            };
            self.0.push(name.unwrap_or_default().to_vec());
        }
    }

    /// Names a policy: the limiter's name, with the period if the limiter has several, and with a
    /// number if the name is taken.
    fn assign(&mut self, status: &QuotaStatus, all: &[QuotaStatus]) -> String {
        let mut name = escaped(&status.name);
        if with_same_name(status, all).any(|other| !have_same_period(other, status)) {
            name = with_suffix(&name, status.quota().period_text());
        }
        if self.is_taken(&name) {
            let mut numbered = (2_usize..).map(|number| with_suffix(&name, number));
            name = numbered.find(|name| !self.is_taken(name)).unwrap_or_default();
        }
        self.0.push(name.clone().into());
        name
    }

    fn is_taken(&self, name: &str) -> bool {
        self.0.iter().any(|taken| taken.eq_ignore_ascii_case(name.as_bytes()))
    }
}

fn escaped(name: &str) -> String {
    let mut escaped = String::with_capacity(name.len());
    for byte in name.bytes() {
        if is_plain(byte) {
            escaped.push(byte.into());
        } else {
            escaped.push_str(percent_encode_byte(byte));
        }
    }
    escaped
}

fn with_suffix(name: &str, suffix: impl Display) -> String {
    format!("{name}-{suffix}")
}
