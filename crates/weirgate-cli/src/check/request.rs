//! `weirgate check --request`: which rules a request matches, and by which keys.

use std::fmt::Write;
use std::future::pending;
use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::HeaderValue;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Parts;
use http_body_util::Full;
use weirgate_rules::config::{Config, StateFile, UserError};
use weirgate_rules::engine::{
    Engine, Evaluation, Issuer, Rejected, RequestHead, RequestLine, Unmonitored,
};
use weirgate_rules::jwt::TokenError;
use weirgate_rules::rules::{
    Action, Attributes, LimitingRule, Match, Part, Request, Rules, Token, Value, bearer_token,
    unify_host,
};
use weirgate_rules::text::{count, number, printable, table};
use weirgate_rules::web::read_ahead::ReadAhead;

#[derive(clap::Args)]
pub struct RequestArgs {
    /// A request to try, such as 'POST /login' or 'GET http://example.com/?q=1'
    #[arg(long)]
    pub request: Option<String>,
    /// A header of that request, such as 'X-API-Key: abc'; repeat it for several
    #[arg(long, short = 'H', requires = "request")]
    header: Vec<String>,
    /// Its body, such as 'username=alice', or @FILE
    #[arg(long, short = 'd', visible_alias = "data", value_name = "TEXT", requires = "request")]
    body: Option<String>,
    /// The address that the request comes from
    #[arg(long, value_name = "ADDRESS", default_value = "192.0.2.1", requires = "request")]
    from: IpAddr,
}

/// Evaluates the request as the gateway would, on counters that start at zero.
pub fn explain(out: &mut String, args: &RequestArgs, line: &str, config: &Config) -> Result<()> {
    let mut parts = head(line, &args.header)?;
    let body = body(args.body.as_deref(), &mut parts)?;
    let mut settings = config.settings.clone();
    (settings.store, settings.state_file) = (None, StateFile::None);
    // Without a token, no key set is fetched.
    let jwt = config.jwt.clone().filter(|_| token_of(&parts).is_some());
    // The accounts are in the store, which is not asked, so every key is taken as known.
    let mut rules = config.rules.clone();
    for rule in &mut rules {
        if let Action::Limit(limit) = &mut rule.action {
            limit.known_only = false;
        }
    }
    let (warnings, rules_hash) = Default::default();
    let config = Config { settings, rules, domains: None, jwt, warnings, rules_hash };
    crate::runtime::block_on(evaluate(out, config, parts, body, args.from))?
}

async fn evaluate(
    out: &mut String,
    config: Config,
    mut parts: Parts,
    body: Bytes,
    peer: IpAddr,
) -> Result<()> {
    let engine = Engine::new(config, Arc::new(Unmonitored), 0)?;
    let live = engine.live();
    if let Some(issuer) = &live.issuer {
        issuer.fetched().await;
    }
    let has_one_host = unify_host(&mut parts);
    let head = RequestHead { parts: &parts, peer, line: RequestLine::of(&parts) };
    let mut evaluation = Evaluation::new(&engine, &live);
    let evaluated = match has_one_host {
        Ok(()) => evaluation.evaluate(&head, &mut ReadAhead::new(Full::new(body)), pending()).await,
        Err(rejection) => Err(rejection.into()),
    };

    let request = &head.with(&live, evaluation.attributes.as_deref().unwrap_or(Attributes::NONE));
    let no_claims = &why_no_claims(request, live.issuer.as_ref());
    let matches = &evaluation.matches.0[..];
    write!(out, "{} {} from {} ", parts.method, parts.uri.path(), request.client.key)?;
    match (&evaluated, &evaluation.usage, evaluation.exemption) {
        (Err(Rejected::Denied(rule)), ..) => writeln!(out, "gets 403, by the rule {}", rule.name)?,
        (Err(rejected), ..) => {
            writeln!(out, "gets {}: {}", rejected.status().as_u16(), rejected.detail())?;
            if rejected.decision().is_some() {
                *out += &rows(matches);
            }
        }
        (Ok(_), Some(usage), _) => {
            let names: Vec<&str> = usage.0.iter().map(|found| found.rule.limiter.name()).collect();
            writeln!(out, "gets its own use of {}", names.join(" and "))?;
            *out += &details(&usage.0, request, no_claims);
        }
        (Ok(_), None, Some(rule)) => writeln!(out, "is exempt, by the rule {rule}")?,
        (Ok(None), None, None) => {
            writeln!(out, "matches no rule")?;
            *out += &missed_by_body(&live.rules, request);
        }
        (Ok(Some(_)), None, None) => {
            writeln!(out, "matches {}", count(matches.len() as u64, "rule"))?;
            *out += &rows(matches);
            *out += &details(matches, request, no_claims);
            *out += &missed_by_body(&live.rules, request);
        }
    }
    Ok(())
}

fn rows(matches: &[Match<'_>]) -> String {
    let rows = matches.iter().map(|Match { rule, key, tier, .. }| {
        let tier = tier.map(|tier| format!(" (tier {})", tier.name.escape_debug()));
        let key = rule.limit.show(key) + &tier.unwrap_or_default();
        [rule.limiter.name().into(), key, rule.limit.to_string()]
    });
    format!("\n{}", table(["rule", "key", "limit"], 3, rows))
}

fn token_of(head: &Parts) -> Option<&[u8]> {
    bearer_token(head.headers.get(AUTHORIZATION)?.as_bytes())
}

fn why_no_claims(request: &Request<'_, Parts>, issuer: Option<&Issuer>) -> String {
    let (Token::Invalid(error), Some(token)) = (&request.attributes.token, token_of(request.head))
    else {
        return "the request has no bearer token".into();
    };
    if let Some(keys) = issuer.map(Issuer::status).filter(|_| *error == TokenError::UnknownKey)
        && let Some(cause) = keys.error
    {
        return format!("cannot fetch {}: {cause}", keys.source);
    }
    let value =
        error.value_in(token).map(|json| format!("; it has {}", printable(json.as_bytes())));
    format!("the token does not verify, since {error}{}", value.unwrap_or_default())
}

/// A line for each claim, field and reserved cost.
fn details(matches: &[Match<'_>], request: &Request<'_, Parts>, no_claims: &str) -> String {
    let mut lines = String::new();
    for found in matches {
        let LimitingRule { limit, limiter, .. } = &**found.rule;
        let name = limiter.name();
        for part in limit.parts().filter(|part| part.claim().is_some() || part.field().is_some()) {
            _ = writeln!(
                lines,
                "  {name}: {part} {}",
                describe(part, found.rule, request, no_claims)
            );
        }
        if limit.cost_source.is_some() {
            let price = found.price().map(|price| format!(" and {price}")).unwrap_or_default();
            _ = writeln!(lines, "  {name}: reserves {}{price}", number(found.cost()));
        }
    }
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

fn describe(
    part: &Part,
    rule: &LimitingRule,
    request: &Request<'_, Parts>,
    no_claims: &str,
) -> String {
    let claim = part.claim().zip(request.attributes.claims());
    let listed = claim.map(|(name, claims)| claims.texts(name));
    let is_one_value = claim.is_some_and(|(name, claims)| claims.text(name).is_some());
    let why = match (part.value(request, &rule.conditions, rule.limit.spelling), listed) {
        (Ok(Value::Sent(_)), _) if is_secret(part) => return "is there, and is not shown".into(),
        // A tier's name has no namespace.
        (Ok(_), Some([text])) if rule.limit.tiers.named_by.as_ref() == Some(part) => {
            return format!("is \"{}\"", printable(text.as_bytes()));
        }
        (Ok(Value::Sent(text) | Value::Claimed(text)), _) => {
            return format!("is \"{}\"", printable(&text));
        }
        (Err(rejection), _) => return format!("cannot be used: {rejection}"),
        (_, Some([])) => "the token verifies, and has no text or number of that name",
        (_, Some(_)) if is_one_value => "it is blank, or starts with another issuer's namespace",
        (_, Some(texts)) => {
            return format!(
                "is a list, which can name a tier but no client: {}",
                printable(texts.join(", ").as_bytes())
            );
        }
        _ if part.claim().is_some() => no_claims,
        _ if request.attributes.content().is_some() => "the body has no such field, or it is empty",
        _ => "the request has no body; give one with --body",
    };
    format!("is missing: {why}{}", pointer_hint(part).unwrap_or_default())
}

/// For a name such as `user.email`, which is taken whole but may be meant as a path.
fn pointer_hint(part: &Part) -> Option<String> {
    let text = part.to_string();
    let (kind, name) = text.split_once(':')?;
    let is_like_a_path = name.contains(['.', '/']) && !name.starts_with('/') && !name.contains(':');
    is_like_a_path.then(|| format!("; a nested one is written {kind}:/{}", name.replace('.', "/")))
}

fn is_secret(part: &Part) -> bool {
    let name = part.to_string().to_lowercase();
    ["pass", "secret", "token", "key"].iter().any(|word| name.contains(word))
}

/// The rules that the request would match with another body.
fn missed_by_body(rules: &Rules, request: &Request<'_, Parts>) -> String {
    let missed = rules.limiting.iter().filter(|rule| rule.conditions.fail_only_on_body(request));
    let line = |rule: &std::sync::Arc<LimitingRule>| {
        format!("  {}: not matched, since the body does not match\n", rule.limiter.name())
    };
    let lines: String = missed.take(super::MAX_SHOWN).map(line).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

/// Reads `--body`, and adds the `Content-Type` that a client would send if `head` has none.
fn body(given: Option<&str>, head: &mut Parts) -> Result<Bytes> {
    let Some(text) = given else { return Ok(Bytes::new()) };
    let bytes = match text.strip_prefix('@') {
        Some(path) => {
            std::fs::read(path).with_context(|| UserError(format!("--body: cannot read {path}")))?
        }
        None => text.into(),
    };
    let is_json = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['));
    let usual = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
    head.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
    Ok(bytes.into())
}

fn head(line: &str, headers: &[String]) -> Result<Parts, UserError> {
    let (method, target) = match line.split_whitespace().collect::<Vec<_>>()[..] {
        [target] => ("GET", target),
        [method, target] | [method, target, _] => (method, target),
        _ => ("", ""),
    };
    let request =
        http::Request::builder().method(&*method.to_uppercase()).uri(target).body(()).ok();
    let (mut head, ()) = request
        .filter(|request| request.uri().path().starts_with('/'))
        .ok_or_else(|| {
            UserError("--request: write a method and a path, as in 'POST /login'".into())
        })?
        .into_parts();
    for header in headers {
        let field = header.split_once(':').and_then(|(name, value)| {
            name.parse::<http::HeaderName>().ok().zip(value.trim().parse().ok())
        });
        let (name, value) = field.ok_or_else(|| {
            UserError("--header: write a name and a value, as in 'X-API-Key: abc'".into())
        })?;
        head.headers.append(name, value);
    }
    Ok(head)
}
