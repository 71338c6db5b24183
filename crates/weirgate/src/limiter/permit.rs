//! What an admitted request holds.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread::LocalKey;

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use spin::mutex::SpinMutex;

use super::pool::Share;
use super::refusal::Refusal;
use super::reservation::{Reservation, Reservations, Settlement, Writes};
use crate::name::Name;
use crate::reused::{Reusable, Reused, Spares};
use crate::store::StoreError;
use crate::{Decision, Dollars, Pending, QuotaStatus};

/// An admitted request's charge and concurrency slots. It comes from [`acquire`](crate::Limiter::acquire).
///
/// Clones share both. When the last clone is dropped, the slots are freed, and the charge is kept: at the
/// [recorded use](Self::add_used) if there is any, and else at the reserved cost. To change the charge
/// sooner, [`settle`](Self::settle) or [`refund`](Self::refund) it. Neither frees a slot.
///
/// # Examples
///
/// Whatever is not refunded counts, and can earn a ban:
///
/// ```
/// # use std::{net::IpAddr, time::Duration};
/// # use weirgate::{Bans, Limiter, Reason, Refusal};
/// async fn log_in(logins: &Limiter, user: &str, ip: IpAddr, password_ok: bool) -> Result<(), Refusal> {
///     let permit = logins.acquire((user, ip)).await?;
///     if password_ok { permit.refund(); }
///     Ok(())
/// }
///
/// # pollster::block_on(async {
/// let bans = Bans::new([Duration::from_hours(1)]).for_kept_charges();
/// let logins = Limiter::new("login", "2/15m".parse()?).with_bans(bans);
/// let ip = "192.0.2.1".parse()?;
///
/// for password_ok in [true, false, true, false] {
///     log_in(&logins, "alice", ip, password_ok).await?;
/// }
/// let refusal = log_in(&logins, "alice", ip, true).await.unwrap_err();
/// assert_eq!(refusal.decision().reason(), Reason::Banned);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// A cost that is known as the response streams. A client that leaves pays for what it got:
///
/// ```
/// # use axum::body::Body;
/// # use futures_util::{StreamExt, stream};
/// # use weirgate::{Limiter, Refusal};
/// # fn tokens_in(chunk: &std::io::Result<&str>) -> u64 { chunk.as_ref().map_or(0, |_| 1450) }
/// async fn complete(tokens: &Limiter, requests: &Limiter, user: &str) -> Result<Body, Refusal> {
/// #   let answer = stream::iter([Ok("one"), Ok("two"), Ok("three")]);
///     let permit = tokens.charge(user).cost(500).and(requests.charge(user)).acquire().await?;
///     Ok(Body::from_stream(answer.inspect(move |chunk| permit.add_used(tokens_in(chunk)))))
/// }
///
/// # pollster::block_on(async {
/// let tokens = Limiter::new("tokens", "10000/1m".parse()?);
/// let requests = Limiter::new("requests", "10/1m".parse()?);
///
/// let body = complete(&tokens, &requests, "alice").await?;
/// body.into_data_stream().take(2).count().await; // 2,900 tokens
///
/// assert_eq!(tokens.peek("alice").await.remaining(), 7100);
/// assert_eq!(requests.peek("alice").await.remaining(), 9);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// A concurrency slot that lasts as long as the body:
///
/// ```
/// # use axum::body::Body;
/// # use weirgate::{Limiter, Refusal};
/// async fn export(exports: &Limiter, tenant: &str) -> Result<Body, Refusal> {
/// #   let rows = futures_util::stream::iter([std::io::Result::Ok("a,b\n")]);
///     Ok(Body::from_stream(exports.acquire(tenant).await?.attach(rows)))
/// }
///
/// # pollster::block_on(async {
/// let exports = Limiter::new("exports", "1 at once".parse()?);
///
/// let body = export(&exports, "acme").await?;
/// assert!(export(&exports, "acme").await.is_err());
///
/// axum::body::to_bytes(body, 1000).await?;
/// assert!(export(&exports, "acme").await.is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
///
/// Behind the middleware, a handler in axum or actix-web can take the request's permit as an argument.
#[doc(alias("concurrency", "reservation", "semaphore"))]
#[must_use = "a permit frees its slots when it is dropped, so bind it to a name such as `_permit`"]
pub struct Permit(
    /// A pooled box, so that a permit is cheap to make and to move.
    Reused<Inner>,
);

#[derive(Default)]
struct Inner {
    /// `None` until the permit is given out.
    decision: Option<Decision>,
    /// The lock is held for no more than a change to the memory store.
    owner: SpinMutex<Owner, spin::Yield>,
    /// The permit of another layer, whose slots this one keeps.
    kept: Option<Permit>,
    /// Whether it was given a share of a capacity.
    has_shares: bool,
    /// The shadow limiter whose capacity would have delayed the request.
    shadow_delay: Option<Name>,
}

/// Most permits are never cloned. The first clone moves the reservations from `alone` to `shared`.
#[derive(Default)]
struct Owner {
    alone: Reservations,
    shared: Option<Arc<Mutex<Reservations>>>,
}

/// A permit that is collecting its reservations, and has no decision yet.
#[derive(Default)]
pub(super) struct Draft(Reused<Inner>);

impl Draft {
    #[inline(always)]
    pub fn reservations(&mut self) -> &mut Reservations {
        &mut self.0.owner.get_mut().alone
    }

    pub fn add_share(&mut self, share: Share) {
        self.0.has_shares = true;
        self.reservations().shares.push(share);
    }

    pub fn note_shadow_delay(&mut self, limiter: &Name) {
        self.0.has_shares = true;
        self.0.shadow_delay = Some(limiter.clone());
    }

    #[inline(always)]
    pub fn admit(mut self, decision: Decision) -> Permit {
        self.0.decision = Some(decision);
        Permit(self.0)
    }

    #[inline(always)]
    pub fn decide(self, decision: Decision) -> Result<Permit, Refusal> {
        if decision.is_allowed() { Ok(self.admit(decision)) } else { Err(Refusal::new(decision)) }
    }
}

impl Permit {
    /// The figures at the time of admission.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
    /// assert_eq!(limiter.acquire("alice").wait()?.decision().remaining(), 4);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[inline]
    pub fn decision(&self) -> &Decision {
        self.0.decision.as_ref().expect("`Draft::admit` sets the decision")
    }

    /// Replaces the reserved cost, and any recorded use, with the true cost.
    ///
    /// What is above the estimate is charged now, even past the limit. What is below comes back,
    /// as far as the charge still holds it: a window that has passed, or tokens that have refilled,
    /// are not given twice.
    ///
    /// Of joined charges, it changes those that were given a [`cost`](crate::Charge::cost). If none was, it
    /// changes the first. So one permit can cover a limit on tokens and a limit on requests:
    ///
    /// ```
    /// use weirgate::{Limiter, Quota};
    ///
    /// let tokens = Limiter::new("tokens", Quota::per_minute(10_000));
    /// let requests = Limiter::new("requests", Quota::per_minute(10));
    ///
    /// tokens.charge("alice").and(requests.charge("alice")).acquire().wait()?.settle(3000);
    /// assert_eq!(tokens.peek("alice").wait().remaining(), 7000);
    /// assert_eq!(requests.peek("alice").wait().remaining(), 9);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    ///
    /// A permit is settled or refunded once. A second call changes nothing, and its result is an error.
    #[inline]
    pub fn settle(&self, cost: u64) -> Settling {
        self.close(Settlement::Cost(cost))
    }

    /// Like [`settle`](Self::settle), with the true [price](crate::Charge::price) too.
    ///
    /// ```
    /// let team = weirgate::Limiter::new("team", "$500/month".parse()?).with_quota("90000/1m".parse()?);
    ///
    /// let permit = team.charge("search").cost(4000).price("$0.04".parse()?).acquire().wait()?;
    /// permit.settle_priced(1500, "$0.0125".parse()?);
    ///
    /// let decision = team.peek("search").wait();
    /// assert_eq!([0, 1].map(|at| decision.quotas()[at].used()), [12_500_000, 1500]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle_priced(&self, cost: u64, price: Dollars) -> Settling {
        self.close(Settlement::Priced(Some(cost), price))
    }

    /// Makes the request free: every joined charge gives back all that it still holds.
    ///
    /// ```
    /// let limiter = weirgate::Limiter::new("api", weirgate::Quota::per_minute(5));
    ///
    /// limiter.acquire("alice").wait()?.refund();
    /// assert_eq!(limiter.peek("alice").wait().remaining(), 5);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[inline]
    pub fn refund(&self) -> Settling {
        self.close(Settlement::Refund)
    }

    /// Records `units` more of use. When the last clone is dropped, the sum replaces the reserved cost, as
    /// with [`settle`](Self::settle). Use that is recorded after `settle` is charged on top of it.
    ///
    /// ```
    /// let tokens = weirgate::Limiter::new("tokens", weirgate::Quota::per_minute(1000));
    ///
    /// let permit = tokens.charge("alice").cost(500).acquire().wait()?;
    /// permit.add_used(30);
    /// permit.add_used(20);
    /// drop(permit);
    /// assert_eq!(tokens.peek("alice").wait().remaining(), 950);
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[inline]
    pub fn add_used(&self, units: u64) {
        self.with_reservations(|reservations| reservations.add_used(units));
    }

    /// Wraps `stream`, which then holds this permit until it ends or is dropped.
    ///
    /// ```
    /// use futures_util::{StreamExt, stream};
    ///
    /// # pollster::block_on(async {
    /// let exports = weirgate::Limiter::new("exports", "1 at once".parse()?);
    /// let mut rows = exports.acquire("acme").await?.attach(stream::iter(1..=3));
    ///
    /// while let Some(_row) = rows.next().await {
    ///     assert!(exports.acquire("acme").await.is_err());
    /// }
    /// assert!(exports.acquire("acme").await.is_ok());
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn attach<S: Stream>(self, stream: S) -> impl Stream<Item = S::Item> {
        let mut permit = Some(self);
        stream.chain(stream::poll_fn(move |_| {
            drop(permit.take());
            Poll::Ready(None)
        }))
    }

    /// Whether it holds a concurrency slot. Middleware must then keep it until the response's body ends.
    #[inline]
    pub fn holds_slot(&self) -> bool {
        let is_slot = |status: &QuotaStatus| status.quota().is_concurrency();
        (self.0.has_shares || self.decision().quotas().iter().any(is_slot))
            && self.with_reservations(|held| {
                held.all().iter().any(Reservation::is_slot)
                    || held.shares.iter().any(Share::is_slot)
            })
    }

    /// Tells [`Capacity::AUTO`](crate::Capacity::AUTO) that the response has begun, with this HTTP status,
    /// and frees its slot. So a slow download is not taken for load. The middleware calls it by itself.
    ///
    /// 429 and 5xx say that the work has failed, as it may in a service that is full. A permit that is
    /// dropped without a status has succeeded.
    ///
    /// ```
    /// let site = weirgate::Limiter::for_capacity("site", weirgate::Capacity::AUTO);
    ///
    /// let permit = site.acquire("alice").wait()?;
    /// permit.record_status(503);
    /// assert!(!permit.holds_slot());
    /// # Ok::<(), weirgate::Refusal>(())
    /// ```
    #[inline]
    pub fn record_status(&self, status: u16) {
        if self.0.has_shares {
            self.end_auto_shares(status);
        }
    }

    fn end_auto_shares(&self, status: u16) {
        let take = |held: &mut Reservations| {
            Some(held.shares.remove(held.shares.iter().position(Share::is_auto)?))
        };
        while let Some(mut share) = self.with_reservations(take) {
            if matches!(status, 429 | 500..) {
                share.outcome = weirgate_capacity::Outcome::Failed;
            }
        }
    }

    /// The shadow limiter whose capacity would have delayed the request, if any.
    #[doc(hidden)]
    pub fn shadow_delay(&self) -> Option<&str> {
        self.0.shadow_delay.as_deref()
    }

    /// Settles the open charges of the limiters for whose name `choose` has a settlement.
    #[cfg(feature = "http")]
    #[doc(hidden)]
    pub fn settle_each(&self, choose: impl Fn(&str) -> Option<Settlement>) -> Settling {
        Settling(self.with_reservations(|reservations| reservations.settle_each(choose)).send())
    }

    /// Keeps `guard` until the last clone is dropped.
    #[doc(hidden)]
    pub fn add_guard(&self, guard: impl Send + 'static) {
        self.with_reservations(|reservations| reservations.add_guard(Box::new(guard)));
    }

    /// A permit that keeps this one's slots, and cannot change its charges.
    #[doc(hidden)]
    pub fn slots_only(&self) -> Self {
        Draft::default().admit(self.decision().clone()).holding(self.clone())
    }

    /// The permit that a handler gets, where an `outer` layer has admitted the request before this one.
    /// It keeps the slots of both. It settles the innermost charge that has a cost, or else the innermost.
    #[doc(hidden)]
    #[inline]
    pub fn within(self, outer: Option<Self>) -> Self {
        let Some(outer) = outer else { return self };
        // `None` has no open charge, and ranks below both.
        let has_cost = |held: &mut Reservations| {
            let open = held.all().iter().filter(|each| each.is_open_charge());
            open.map(|each| each.cost.is_given).max()
        };
        if self.with_reservations(has_cost) >= outer.with_reservations(has_cost) {
            self.holding(outer)
        } else {
            outer.holding(self)
        }
    }

    fn holding(mut self, other: Self) -> Self {
        self.0.kept = Some(match self.0.kept.take() {
            Some(kept) => kept.holding(other),
            None => other,
        });
        self
    }

    pub(crate) fn close(&self, settlement: Settlement) -> Settling {
        let mut writes = Writes::default();
        let was_open = self.with_reservations(
            #[inline(always)]
            |reservations| reservations.settle_into(settlement, &mut writes),
        );
        Settling(if was_open { writes.send() } else { nothing_to_settle() })
    }

    #[inline(always)]
    pub(super) fn with_reservations<T>(&self, work: impl FnOnce(&mut Reservations) -> T) -> T {
        let Owner { alone, shared } = &mut *self.0.owner.lock();
        let mut shared = shared.as_ref().map(|shared| shared.lock());
        work(shared.as_deref_mut().unwrap_or(alone))
    }
}

impl Reusable for Inner {
    #[inline]
    fn spares() -> &'static LocalKey<Spares<Self>> {
        thread_local!(static SPARES: Spares<Inner> = const { Spares::new(Vec::new()) });
        &SPARES
    }

    #[inline]
    fn recycle(&mut self) -> usize {
        let Owner { alone, shared } = self.owner.get_mut();
        let capacity = alone.release();
        *shared = None;
        self.kept = None;
        if self.has_shares {
            (self.has_shares, self.shadow_delay) = (false, None);
        }
        self.decision = None;
        capacity
    }
}

#[cold]
fn nothing_to_settle() -> Pending<Result<(), StoreError>> {
    let cause = "the permit has no open charge: it has been settled, or holds only slots";
    Pending::ready(Err(StoreError::invalid(cause)))
}

impl Clone for Permit {
    fn clone(&self) -> Self {
        let mut clone = Draft::default().admit(self.decision().clone());
        clone.0.kept.clone_from(&self.0.kept);
        clone.0.has_shares = self.0.has_shares;
        let Owner { alone, shared } = &mut *self.0.owner.lock();
        let shared = shared.get_or_insert_with(|| Arc::new(Mutex::new(std::mem::take(alone))));
        clone.0.owner.get_mut().shared = Some(shared.clone());
        clone
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit").field("decision", self.decision()).finish_non_exhaustive()
    }
}

/// A settlement on its way to the store. It is made whether or not you wait for it.
///
/// `.await` it, or call [`wait`](Self::wait), to learn whether the store has it.
///
/// ```
/// let tokens = weirgate::Limiter::new("tokens", weirgate::Quota::per_minute(1000));
/// let permit = tokens.charge("alice").cost(800).acquire().wait()?;
///
/// permit.settle(300).wait()?;
/// assert!(permit.settle(200).wait().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Settling(Pending<Result<(), StoreError>>);

impl Settling {
    /// Blocks this thread until the store has replied. In async code, use `.await`.
    ///
    /// # Errors
    ///
    /// If the store has failed, or the permit had nothing to settle.
    #[inline]
    pub fn wait(self) -> Result<(), StoreError> {
        self.0.wait()
    }
}

impl Future for Settling {
    type Output = Result<(), StoreError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(cx)
    }
}
