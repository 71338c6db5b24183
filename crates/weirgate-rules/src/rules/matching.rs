//! Matches one request against all the rules.

use bytes::Bytes;
use http::HeaderMap;
use weirgate::http::{Head, Rejection};

use super::Rules;
use super::attributes::{BodyState, Token};
use super::conditions::Conditions;
use super::endpoint::Endpoint;
use super::match_mode::MatchMode;
use super::matches::{Match, Matches};
use super::method::is_multipart;
use super::path::Target;
use super::request::Request;
use super::rule::{LimitingRule, Rule};
use crate::content::{Content, Format};

pub enum MatchOutcome<'a> {
    Exempt(&'a str),
    Denied(&'a Rule),
    /// The request is neither exempt nor denied, and all its matches have been found.
    Limited,
    /// Matching must be repeated with this attribute. The matches so far do not depend on it.
    Needs(Need),
    /// An enforced rule needs the body, which cannot be read.
    Unreadable,
}

/// An attribute that a rule needs. The cheaper one sorts first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Token,
    Body,
}

/// Whether one rule applies to a request.
enum Applicability {
    Applies,
    DoesNotApply,
    Needs(Need),
    Unreadable,
}

const MAX_PATH: usize = 8 << 10;

impl Rules {
    /// Rejects a request whose head the rules and the application might interpret differently.
    #[inline]
    pub fn check_head(&self, headers: &HeaderMap, target: &Target<'_>) -> Result<(), Rejection> {
        if !self.headers_read.is_empty()
            && let Some(name) = headers.keys().find(|name| self.reads_dashed_form_of(name.as_str()))
        {
            return Err(Rejection::bad_request(format!("write the {name} header with dashes")));
        }
        if target.path_len() > MAX_PATH {
            return Err(Rejection::bad_request("the path is longer than 8 KiB"));
        }
        Ok(())
    }

    /// Extracts every field that the rules read from `body`.
    pub fn read_body(&self, body: &Bytes, format: &Format) -> Content {
        let content = Content::read(body, format, &self.fields_found);
        if self.has_models { content.with_prompt(body, format) } else { content }
    }

    /// Replaces `matches` with the limiting rules that the request matches.
    pub fn match_request<'a>(
        &'a self,
        request: &Request<'_, impl Head>,
        matches: &mut Matches<'a>,
    ) -> Result<MatchOutcome<'a>, Rejection> {
        matches.0.clear();
        for rule in self.exemptions.candidates(request) {
            match applicability(&rule.conditions, request, MatchMode::All, || false) {
                Applicability::Applies => return Ok(MatchOutcome::Exempt(&rule.name)),
                Applicability::Needs(need) => return Ok(MatchOutcome::Needs(need)),
                Applicability::DoesNotApply | Applicability::Unreadable => {}
            }
        }
        if self.limits_by_path && request.target.has_too_many_interpretations() {
            return Err(Rejection::bad_request(
                "the path can be read in too many ways for its length; write it without .. ; \\ or %2F",
            ));
        }
        let mut open: Option<Need> = None;
        let mut note = |need: Need| open = Some(open.map_or(need, |other| other.min(need)));
        for rule in self.denials.candidates(request) {
            // An unreadable multipart upload is no reason to deny a request.
            match applicability(&rule.conditions, request, MatchMode::Any, || {
                !is_multipart(request)
            }) {
                Applicability::Applies => return Ok(MatchOutcome::Denied(rule)),
                Applicability::Unreadable => return Ok(MatchOutcome::Unreadable),
                Applicability::Needs(need) => note(need),
                Applicability::DoesNotApply => {}
            }
        }
        for rule in self.limiting_index.candidates(request).into_iter().map(|at| &self.limiting[at])
        {
            match rule.applicability(request) {
                Applicability::Applies => match Match::of(rule, request) {
                    Ok(found) => matches.0.push(found),
                    Err(_) if rule.limit.shadow => {}
                    Err(rejection) => return Err(rejection),
                },
                Applicability::Unreadable if !rule.limit.shadow => {
                    return Ok(MatchOutcome::Unreadable);
                }
                Applicability::Needs(need) => note(need),
                Applicability::DoesNotApply | Applicability::Unreadable => {}
            }
        }
        Ok(open.map_or(MatchOutcome::Limited, MatchOutcome::Needs))
    }

    /// Whether the request is likely from a language model's SDK, which expects errors in its own format.
    pub fn is_for_model(&self, request: &Request<'_, impl Head>) -> bool {
        let mut rules =
            self.limiting_index.candidates(request).into_iter().map(|at| &self.limiting[at]);
        rules.any(|rule| {
            rule.limit.is_for_model()
                && !rule.limit.shadow
                && rule.conditions.hold(request, MatchMode::Any)
        })
    }
}

/// An unreadable form may override the request's method. `holds_if_unreadable` says whether the condition on
/// methods then holds.
#[inline]
fn applicability(
    conditions: &Conditions,
    request: &Request<'_, impl Head>,
    mode: MatchMode,
    holds_if_unreadable: impl Fn() -> bool,
) -> Applicability {
    if !conditions.hold(request, mode) {
        return Applicability::DoesNotApply;
    }
    if conditions.methods.hold(request, mode).is_none() {
        match request.attributes.body {
            BodyState::Unread => return Applicability::Needs(Need::Body),
            _ if !holds_if_unreadable() => return Applicability::DoesNotApply,
            _ => {}
        }
    }
    if conditions.body.is_empty() {
        return Applicability::Applies;
    }
    match with_body(request) {
        Applicability::Applies if !conditions.hold_on_body(request, mode) => {
            Applicability::DoesNotApply
        }
        applicability => applicability,
    }
}

fn with_body(request: &Request<'_, impl Head>) -> Applicability {
    match request.attributes.body {
        BodyState::NoBody | BodyState::Read(_) => Applicability::Applies,
        BodyState::Unread => Applicability::Needs(Need::Body),
        BodyState::Unreadable => Applicability::Unreadable,
    }
}

impl LimitingRule {
    #[inline]
    fn applicability(&self, request: &Request<'_, impl Head>) -> Applicability {
        match applicability(&self.conditions, request, MatchMode::Any, || true) {
            // A free endpoint, such as a file upload, costs no tokens whatever its body has.
            Applicability::Needs(Need::Body)
                if self.limit.is_for_model() && Endpoint::of(request) == Endpoint::Free =>
            {
                Applicability::DoesNotApply
            }
            Applicability::Applies if self.needs_token(request) => {
                Applicability::Needs(Need::Token)
            }
            Applicability::Applies if self.counts_by_body => with_body(request),
            Applicability::Applies
                if self.limit.is_for_model() && Endpoint::of(request).has_prompt() =>
            {
                with_body(request)
            }
            applicability => applicability,
        }
    }

    #[inline]
    pub(super) fn needs_token(&self, request: &Request<'_, impl Head>) -> bool {
        self.counts_by_token && matches!(request.attributes.token, Token::Unchecked)
    }
}
