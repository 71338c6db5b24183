//! The first step of a request: finding the rules that it matches, and charging them.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body::Body;
use parking_lot::Mutex;
use weirgate::http::Rejection;
use weirgate::{Permit, Refusal};

use super::body_reader::BodyReader;
use super::cost_readers::Charged;
use super::instance::Engine;
use super::live::Live;
use super::rejected::Rejected;
use crate::content::Content;
use crate::rules::{
    Attributes, BodyState, Client, Match, MatchOutcome, Matches, Need, Request, Target, Token,
    bearer_token, host,
};
use crate::web::problem::Problem;
use crate::web::read_ahead::ReadAhead;

/// What the rules take from a request's first line and its `Host`.
pub struct RequestLine<'a> {
    pub method: &'a [u8],
    pub host: Option<&'a [u8]>,
    pub target: Target<'a>,
}

impl<'a> RequestLine<'a> {
    #[inline]
    pub fn of(head: &'a Parts) -> Self {
        Self {
            method: head.method.as_str().as_bytes(),
            host: host(&head.headers).map(HeaderValue::as_bytes),
            target: Target::of(&head.uri),
        }
    }
}

/// A request without its body.
pub struct RequestHead<'a> {
    pub parts: &'a Parts,
    /// The other end of the socket.
    pub peer: IpAddr,
    /// Under forward auth, this is the client's line, and not that of `parts`.
    pub line: RequestLine<'a>,
}

impl RequestHead<'_> {
    #[inline]
    pub fn client(&self, live: &Live) -> Client {
        Client::behind(self.peer, self.parts, &live.settings.clients)
    }

    /// The request as the rules see it.
    #[inline]
    pub fn with<'a>(&'a self, live: &'a Live, attributes: &'a Attributes) -> Request<'a, Parts> {
        let RequestLine { method, host, ref target } = self.line;
        let (head, clients) = (self.parts, &live.settings.clients);
        Request { head, clients, client: self.client(live), method, target, host, attributes }
    }

    /// Whether the request is likely from the SDK of a language model.
    pub(super) fn is_for_model(&self, live: &Live) -> bool {
        live.rules.has_models && live.rules.is_for_model(&self.with(live, Attributes::NONE))
    }
}

/// One request's way through the rules. Its fields say what has been found, also after a rejection.
pub struct Evaluation<'a> {
    pub(super) engine: &'a Engine,
    pub(super) live: &'a Live,
    /// The rules that the request is charged.
    pub matches: Matches<'a>,
    /// The rules whose use the request asks for, if it is for a `usage_path`.
    pub usage: Option<Box<Matches<'a>>>,
    /// The name of the rule that exempts the request.
    pub exemption: Option<&'a str>,
    /// The token's claims and the body's fields, if some rule reads either.
    pub attributes: Option<Box<Attributes>>,
    /// For how long the request has been delayed.
    pub delay: Option<Duration>,
    /// Where to note what the request has cost in the end, if anyone asks.
    pub(super) charged: Option<Arc<Mutex<Charged>>>,
}

impl<'a> Evaluation<'a> {
    #[inline]
    pub fn new(engine: &'a Engine, live: &'a Live) -> Self {
        let matches = Matches::default();
        Self {
            engine,
            live,
            matches,
            usage: None,
            exemption: None,
            attributes: None,
            delay: None,
            charged: None,
        }
    }

    /// Charges all the rules that the request matches, or none. There is no permit if it matches no rule.
    ///
    /// A delayed request gives up when `client_left` ends.
    pub async fn evaluate(
        &mut self,
        head: &RequestHead<'_>,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
        client_left: impl Future<Output = ()>,
    ) -> Result<Option<Permit>, Rejected<'a>> {
        // The boxes keep the size of what few requests need out of the others' futures.
        if self.live.rules.need_attributes(&head.parts.method) {
            Box::pin(self.match_with_attributes(head, upload)).await?;
        } else {
            self.match_rules(head, Attributes::NONE, &mut None)?;
        }
        if self.needs_screening() {
            Box::pin(self.screen()).await?;
        }
        let acquired = if self.live.rules.has_delays && self.matches.may_wait() {
            match self.matches.acquire_if_open() {
                None => Box::pin(self.acquire_or_wait(head, upload, client_left)).await,
                permit => Ok(permit),
            }
        } else {
            let Some(acquiring) = self.matches.acquire() else { return Ok(None) };
            acquiring.await.map(Some)
        };
        acquired.map_err(|refusal| self.rejected(&refusal))
    }

    pub(super) fn rejected(&self, refusal: &Refusal) -> Rejected<'a> {
        Rejection::refusal(refusal.decision(), self.live.settings.headers).into()
    }

    /// Returns what must be learned before the rules can be matched in full. `problem` says why the body
    /// is unreadable, if it is.
    #[inline]
    fn match_rules(
        &mut self,
        head: &RequestHead<'_>,
        attributes: &Attributes,
        problem: &mut Option<Problem>,
    ) -> Result<Option<Need>, Rejected<'a>> {
        let Self { engine, live, .. } = *self;
        let request = &head.with(live, attributes);
        live.rules.check_head(&head.parts.headers, request.target)?;
        let mut need = None;
        match live.rules.match_request(request, &mut self.matches)? {
            MatchOutcome::Exempt(rule) => self.exemption = Some(rule),
            MatchOutcome::Limited if attributes.content().is_some() => {
                self.report_missing_fields(request);
            }
            MatchOutcome::Limited => {}
            MatchOutcome::Needs(needed) => need = Some(needed),
            MatchOutcome::Denied(rule) => return Err(Rejected::Denied(rule)),
            MatchOutcome::Unreadable => {
                return Err(problem.take().unwrap_or_else(Problem::incomplete_body).into());
            }
        }
        engine.apply_overrides(&mut self.matches.0, &live.rules);
        if live.rules.usage_paths.is_empty() {
            return Ok(need);
        }
        let (mut usage, needs_token) = live.rules.usage_paths.asked(request)?;
        self.usage = None;
        if !usage.0.is_empty() || needs_token {
            engine.apply_overrides(&mut usage.0, &live.rules);
            self.matches
                .0
                .retain(|found| usage.0.iter().all(|asked| asked.rule.at != found.rule.at));
            self.usage = Some(Box::new(usage));
        }
        Ok(if needs_token { Some(Need::Token) } else { need })
    }

    /// Checks the token and reads the body, each only if a rule needs it and the other rules have room.
    async fn match_with_attributes(
        &mut self,
        head: &RequestHead<'_>,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
    ) -> Result<(), Rejected<'a>> {
        let token = head.parts.headers.get(AUTHORIZATION);
        let token =
            token.and_then(|line| bearer_token(line.as_bytes())).zip(self.live.issuer.as_ref());
        let mut attributes = Attributes {
            token: token.map_or(Token::None, |(token, issuer)| issuer.recall(token)),
            body: if upload.is_end_stream() { BodyState::NoBody } else { BodyState::Unread },
        };
        let mut problem = None;
        while let Some(need) = self.match_rules(head, &attributes, &mut problem)? {
            if let Some(asking) = self.matches.delayed().map(|charge| charge.early_refusal())
                && let Some(refusal) = asking.await
            {
                return Err(self.rejected(&refusal));
            }
            match (need, token) {
                (Need::Token, Some((token, issuer))) => {
                    attributes.token = issuer.verify(token).await;
                }
                (Need::Token, None) => attributes.token = Token::None,
                (Need::Body, _) => match self.read_body(head, upload).await {
                    Ok(content) => attributes.body = BodyState::Read(content),
                    // Even a shadow rule must not let a part of a body pass for the whole.
                    Err(broken) if broken.status == StatusCode::BAD_REQUEST => {
                        return Err(broken.into());
                    }
                    Err(why) => (attributes.body, problem) = (BodyState::Unreadable, Some(why)),
                },
            }
        }
        self.attributes = Some(attributes.into());
        self.matches.lower_estimates().await;
        Ok(())
    }

    async fn read_body(
        &self,
        head: &RequestHead<'_>,
        upload: &mut ReadAhead<impl Body<Data = Bytes> + Unpin>,
    ) -> Result<Content, Problem> {
        let Engine { started_with, budgets, .. } = self.engine;
        let limits = &started_with.limits;
        let max_size = limits.max_size(head.is_for_model(self.live));
        // By the address, which is harder to change than any other key.
        let client = head.client(self.live).key;
        let reader = BodyReader { limits, max_size, budget: &budgets.bodies, client };
        reader.read(&head.parts.headers, upload, &self.live.rules).await
    }

    async fn acquire_or_wait(
        &mut self,
        head: &RequestHead<'_>,
        upload: &mut ReadAhead<impl Body>,
        client_left: impl Future<Output = ()>,
    ) -> Result<Option<Permit>, Refusal> {
        let Self { engine, live, .. } = *self;
        let began = OnceLock::new();
        let give_up = pin!(async {
            let Ok(mut share) = engine.budgets.waiting.take(head.client(live).key, 1) else {
                return;
            };
            engine.monitor.delayed();
            _ = began.set(Instant::now());
            tokio::select! {
                () = client_left => {}
                () = share.lost() => {}
                () = upload.lost_its_share() => {}
            }
        });
        let acquiring = self.matches.delayed().map(|charge| charge.acquire_unless(give_up));
        let Some(acquiring) = acquiring else { return Ok(None) };
        let acquired = acquiring.await;
        self.delay = began.get().map(Instant::elapsed);
        acquired.map(Some)
    }

    /// If no body ever has a key's field, its name is wrong, and everybody is counted by address.
    fn report_missing_fields(&self, request: &Request<'_, Parts>) {
        for Match { rule, .. } in &self.matches.0 {
            let Some(part) = rule.missing_field(request) else { continue };
            let rule = rule.limiter.name();
            self.engine.monitor.field_missing(rule);
            if let Some(unlogged) = self.engine.field_log.admit() {
                tracing::warn!(rule, key = %part, unlogged, "a body lacks the key's field, so the address stands in");
            }
        }
    }
}
