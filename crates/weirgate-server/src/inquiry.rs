//! Finding the rules that a request meets, and doing no more work for that than it takes.

use http::header::AUTHORIZATION;
use http::request::Parts;
use http::{Response, StatusCode};
use hyper::body::Body as _;
use weirgate::http::Rejection;
use weirgate::{Decision, Key, Reason};
use weirgate_rules::content::Content;
use weirgate_rules::rules::{
    Attributes, BodyState, Client, Judgement, Match, Matches, Need, Request, Token, bearer_token,
};

use super::access_line::{AccessLine, Outcome, Summary};
use super::body::{Body, Problem};
use super::context::RequestContext;
use super::forward_auth::{ForwardAuth, Line};
use super::gateway::{Gateway, Live};
use super::net::{Peer, Upload};
use super::read_ahead::BodyReader;
use super::refusal::{Refusal, restate};

#[derive(Clone, Copy)]
pub struct Inquiry<'h, 'a> {
    pub gateway: &'a Gateway,
    pub live: &'a Live,
    pub forward_auth: Option<&'a ForwardAuth>,
    pub head: &'h Parts,
    pub peer: &'h Peer,
    pub context: &'h RequestContext<'h>,
}

#[derive(Default)]
pub struct Finding<'a> {
    /// The rules that the request is charged.
    pub matches: Matches<'a>,
    /// Any whose use it asks for.
    pub usage: Option<Box<Matches<'a>>>,
    /// If there is one, further rules depend on it.
    need: Option<Need>,
}

impl<'a> Inquiry<'_, 'a> {
    pub async fn conclude(&self, upload: &mut Upload) -> Result<Finding<'a>, Refusal> {
        if self.live.rules.need_attributes(&self.head.method) {
            // The box keeps the size of what few requests need out of the others' futures.
            Box::pin(self.in_full(upload)).await
        } else {
            self.find(Attributes::NONE, &mut None)
        }
    }

    pub fn refuse(&self, refusal: Refusal) -> Response<Body> {
        let mut response = refusal.answer(&self.head.headers, self.live, self.is_for_model());
        let status = response.status();
        let outcome =
            if status.is_server_error() { Outcome::Unavailable } else { Outcome::Invalid };
        if status == StatusCode::TOO_MANY_REQUESTS {
            self.context.count_refusal();
        }
        self.context.note_true_status(status);
        self.context.with_line(|line| line.note(outcome, None, None));
        restate(&mut response, self.head, &self.live.settings);
        response
    }

    /// For what the charges of `matches` came to.
    pub fn refuse_charged(&self, rejection: Rejection, matches: &Matches<'_>) -> Response<Body> {
        self.log_refusals(rejection.decision(), matches);
        self.refuse(rejection.into())
    }

    /// Tells both logs of the rules that refused, or would have.
    pub fn log_refusals(&self, decision: Option<&Decision>, matches: &Matches<'_>) {
        for (found, quota_status) in decision.into_iter().flat_map(|it| matches.without_room(it)) {
            self.gateway.metrics.log_refusal(found, quota_status, || Some(self.summary()));
            let outcome = match quota_status.reason() {
                _ if quota_status.is_shadow() => Outcome::ShadowRefused,
                Reason::Banned => Outcome::Banned,
                _ => Outcome::Refused,
            };
            self.note(outcome, found);
        }
    }

    pub fn note(&self, outcome: Outcome, found: &Match<'_>) {
        let Match { rule, .. } = found;
        let key = || rule.limit.show(&found.counter());
        self.context.with_line(|line| line.note(outcome, Some(rule.limiter.name()), Some(key())));
    }

    /// `None` without an access log.
    #[inline]
    pub fn access_line(&self) -> Option<AccessLine> {
        let log = self.gateway.access_log.clone()?;
        let client = self.live.settings.clients.address(self.peer.address, self.head);
        Some(AccessLine::new(self.summary(), client, self.head, log))
    }

    fn summary(&self) -> Summary {
        let Line { method, host, target } = self.line().unwrap_or_else(|_| Line::of(self.head));
        let mut summary = Summary::new(method, host, target.shown_path(), self.head);
        self.context.with_line(|line| summary.request_id.clone_from(&line.request.request_id));
        summary
    }

    /// That of the request to judge.
    #[inline(always)]
    fn line(&self) -> Result<Line<'_>, Rejection> {
        let mut line = Line::of(self.head);
        if let Some(forward_auth) = self.forward_auth {
            forward_auth.read(&mut line, self.head, self.peer, self.live)?;
        }
        Ok(line)
    }

    /// Checks the token and reads the body, each only if a rule needs it and the others have room.
    async fn in_full(&self, upload: &mut Upload) -> Result<Finding<'a>, Refusal> {
        let token =
            self.head.headers.get(AUTHORIZATION).and_then(|line| bearer_token(line.as_bytes()));
        let token = token.zip(self.live.issuer.as_ref());
        let mut attributes = Attributes {
            token: token.map_or(Token::None, |(token, issuer)| issuer.recall(token)),
            body: if upload.is_end_stream() { BodyState::NoBody } else { BodyState::Unread },
        };
        let mut problem = None;
        loop {
            let mut finding = self.find(&attributes, &mut problem)?;
            let Some(need) = finding.need else {
                finding.matches.fit_guesses().await;
                return Ok(finding);
            };
            if let Some(charge) = finding.matches.joined_with_delays()
                && let Some(decision) = charge.early_refusal().await
            {
                self.log_refusals(Some(&decision), &finding.matches);
                return Err(Rejection::refusal(&decision, self.live.settings.headers).into());
            }
            match (need, token) {
                (Need::Token, Some((token, issuer))) => {
                    attributes.token = issuer.verify(token).await
                }
                (Need::Token, None) => attributes.token = Token::None,
                (Need::Body, _) => match self.read(upload).await {
                    Ok(content) => attributes.body = BodyState::Read(content),
                    // Even a shadow rule must not let a part of a body pass for the whole.
                    Err(broken) if broken.status == StatusCode::BAD_REQUEST => {
                        return Err(Refusal::Unreadable(broken.into()));
                    }
                    Err(why) => {
                        attributes.body = BodyState::Unreadable;
                        problem = Some(why);
                    }
                },
            }
        }
    }

    async fn read(&self, upload: &mut Upload) -> Result<Content, Problem> {
        let Gateway { started_with, budgets, .. } = self.gateway;
        let limits = &started_with.limits;
        let max_size = limits.max_size(self.is_for_model());
        let reader = BodyReader { limits, max_size, room: &budgets.bodies, client: self.client() };
        reader.read(&self.head.headers, upload, &self.live.rules).await
    }

    /// By its address, which is harder to change than any other key.
    pub fn client(&self) -> Key {
        Client::behind(self.peer.address, self.head, &self.live.settings.clients).key
    }

    fn is_for_model(&self) -> bool {
        let rules = &self.live.rules;
        rules.has_models
            && self
                .with_request(Attributes::NONE, |request| Ok(rules.is_for_model(request)))
                .unwrap_or(false)
    }

    /// `problem` says why the body is unreadable, if it is.
    #[inline]
    fn find(
        &self,
        attributes: &Attributes,
        problem: &mut Option<Problem>,
    ) -> Result<Finding<'a>, Refusal> {
        let Self { gateway, live, head, .. } = *self;
        self.with_request(attributes, |request| {
            live.rules.check_head(&head.headers, request.target)?;
            let (mut matches, need) = match live.rules.judge(request)? {
                Judgement::Exempt(_) => (Matches::default(), None),
                Judgement::Limited(matches) => {
                    if attributes.content().is_some() {
                        self.report_missing_fields(&matches, request);
                    }
                    (matches, None)
                }
                Judgement::Open(need, matches) => (matches, Some(need)),
                Judgement::Denied(rule) => {
                    gateway.metrics.denied(&rule.name, &request.client.key, || self.summary());
                    self.context
                        .with_line(|line| line.note(Outcome::Denied, Some(&rule.name), None));
                    return Err(Refusal::Denied);
                }
                Judgement::Unreadable => {
                    let problem = problem.take().unwrap_or_else(Problem::broken_off);
                    return Err(Refusal::Unreadable(problem.into()));
                }
            };
            gateway.apply_overrides(&mut matches.0, &live.rules);
            let (mut usage, is_open) = live.rules.usage_paths.asked(request)?;
            if usage.0.is_empty() && !is_open {
                return Ok(Finding { matches, usage: None, need });
            }
            gateway.apply_overrides(&mut usage.0, &live.rules);
            matches.0.retain(|found| usage.0.iter().all(|asked| asked.rule.at != found.rule.at));
            let need = if is_open { Some(Need::Token) } else { need };
            Ok(Finding { matches, usage: Some(Box::new(usage)), need })
        })
    }

    fn report_missing_fields(&self, matches: &Matches<'_>, request: &Request<'_, Parts>) {
        for Match { rule, .. } in &matches.0 {
            if let Some(part) = rule.missing_field(request) {
                self.gateway.metrics.field_missing(rule.limiter.name(), part);
            }
        }
    }

    #[inline]
    fn with_request<T>(
        &self,
        attributes: &Attributes,
        judge: impl FnOnce(&Request<'_, Parts>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let Self { live, head, peer, .. } = *self;
        let Line { method, host, ref target } = self.line()?;
        let clients = &live.settings.clients;
        let client = Client::behind(peer.address, head, clients);
        judge(&Request { head, clients, client, method, target, host, attributes })
    }
}
