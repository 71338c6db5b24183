//! `weirgate check --request`: which rules a request meets, and by which keys.

use std::fmt::Write;
use std::net::IpAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::HeaderValue;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use http::request::Parts;
use weirgate_rules::config::{BadUsage, Config};
use weirgate_rules::content::Format;
use weirgate_rules::jwt::{KeySource, Policy, TokenError, Verifier};
use weirgate_rules::rules::{
    Attributes, BodyState, Client, Judgement, LimitingRule, Match, Need, Part, Request, Rules,
    Target, Token, Value, bearer_token, unify_host,
};
use weirgate_rules::text::{count, number, printable, table};

#[derive(clap::Args)]
pub struct Trial {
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

/// The evidence, and why some of it is lacking.
#[derive(Default)]
struct Findings {
    attributes: Attributes,
    no_token: String,
    /// With the status that it gets.
    no_body: (u16, String),
}

pub fn explain(out: &mut String, trial: &Trial, line: &str, config: &Config) -> Result<()> {
    let Config { settings, rules, jwt, .. } = config;
    let rules = Rules::new(rules.clone(), |name, limit| limit.limiter(name));
    let mut head = head(line, &trial.header)?;
    let body = body(trial.body.as_deref(), &mut head)?;
    let client = Client::behind(trial.from, &head, &settings.clients);
    write!(out, "{} {} from {} ", head.method, head.uri.path(), client.key)?;
    let has_one_host = unify_host(&mut head);
    let target = Target::of(&head.uri);
    if let Err(rejection) = has_one_host.and_then(|()| rules.check_head(&head.headers, &target)) {
        return Ok(writeln!(out, "gets {}: {rejection}", rejection.status())?);
    }
    let host = head.headers.get(HOST).map(HeaderValue::as_bytes);

    let mut findings = Findings::default();
    findings.attributes.token = Token::Unchecked;
    findings.attributes.body = if body.is_empty() { BodyState::NoBody } else { BodyState::Unread };
    loop {
        let request = Request {
            head: &head,
            clients: &settings.clients,
            client,
            method: head.method.as_str().as_bytes(),
            target: &target,
            host,
            attributes: &findings.attributes,
        };
        match tell(out, &rules, &request, &findings)? {
            Some(Need::Token) => findings.check_token(&head, jwt.as_ref(), &rules)?,
            Some(Need::Body) => {
                let max_size = settings.limits.max_size(rules.is_for_model(&request));
                findings.read_body(&head, &body, max_size, &rules);
            }
            None => return Ok(()),
        }
    }
}

/// Writes nothing if more must be learned first.
fn tell(
    out: &mut String,
    rules: &Rules,
    request: &Request<'_, Parts>,
    findings: &Findings,
) -> Result<Option<Need>> {
    let (asked, is_open) = rules.usage_paths.asked(request).unwrap_or_default();
    match rules.judge(request) {
        Err(rejection) => writeln!(out, "gets {}: {rejection}", rejection.status())?,
        Ok(Judgement::Open(need, _)) => return Ok(Some(need)),
        Ok(Judgement::Denied(rule)) => writeln!(out, "gets 403, by the rule {}", rule.name)?,
        Ok(Judgement::Unreadable) => {
            writeln!(out, "gets {}: {}", findings.no_body.0, findings.no_body.1)?;
        }
        Ok(_) if is_open => return Ok(Some(Need::Token)),
        Ok(_) if !asked.0.is_empty() => {
            let names: Vec<&str> = asked.0.iter().map(|found| found.rule.limiter.name()).collect();
            writeln!(out, "gets its own use of {}", names.join(" and "))?;
            *out += &details(&asked.0, request, findings);
        }
        Ok(Judgement::Exempt(name)) => writeln!(out, "is exempt, by the rule {name}")?,
        Ok(Judgement::Limited(matches)) if matches.0.is_empty() => {
            writeln!(out, "meets no rule")?;
            *out += &missed_by_body(rules, request);
        }
        Ok(Judgement::Limited(matches)) => {
            let rows = matches.0.iter().map(|Match { rule, key, tier, .. }| {
                let tier = tier.map(|tier| format!(" (tier {})", tier.name.escape_debug()));
                let key = rule.limit.show(key) + &tier.unwrap_or_default();
                [rule.limiter.name().into(), key, rule.limit.to_string()]
            });
            let rules_met = count(matches.0.len() as u64, "rule");
            write!(out, "meets {rules_met}\n\n{}", table(["rule", "key", "limit"], 3, rows))?;
            *out += &details(&matches.0, request, findings);
            *out += &missed_by_body(rules, request);
        }
    }
    Ok(None)
}

/// A line for each claim, field and reserved cost.
fn details(matches: &[Match<'_>], request: &Request<'_, Parts>, findings: &Findings) -> String {
    let mut lines = String::new();
    for found in matches {
        let LimitingRule { limit, limiter, .. } = &**found.rule;
        let name = limiter.name();
        for part in limit.parts().filter(|part| part.claim().is_some() || part.field().is_some()) {
            _ = writeln!(
                lines,
                "  {name}: {part} {}",
                describe(part, found.rule, request, findings)
            );
        }
        if limit.cost_source.is_some() {
            _ = writeln!(lines, "  {name}: reserves {}", number(found.cost()));
        }
    }
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

fn describe(
    part: &Part,
    rule: &LimitingRule,
    request: &Request<'_, Parts>,
    findings: &Findings,
) -> String {
    let claim = part.claim().zip(findings.attributes.claims());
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
        _ if part.claim().is_some() => &findings.no_token,
        _ if findings.attributes.content().is_some() => {
            "the body has no such field, or it is empty"
        }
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

/// The rules that it would meet with another body.
fn missed_by_body(rules: &Rules, request: &Request<'_, Parts>) -> String {
    let missed = rules.limiting.iter().filter(|rule| rule.conditions.fail_only_on_body(request));
    let line = |rule: &std::sync::Arc<LimitingRule>| {
        format!("  {}: not met, since the body does not match\n", rule.limiter.name())
    };
    let lines: String = missed.take(super::MAX_SHOWN).map(line).collect();
    if lines.is_empty() { lines } else { format!("\n{lines}") }
}

impl Findings {
    fn check_token(&mut self, head: &Parts, policy: Option<&Policy>, rules: &Rules) -> Result<()> {
        self.attributes.token = Token::None;
        let token = head.headers.get(AUTHORIZATION).and_then(|line| bearer_token(line.as_bytes()));
        let Some((token, policy)) = token.zip(policy) else {
            self.no_token = "the request has no bearer token".into();
            return Ok(());
        };
        let invalid = |error: TokenError| {
            let value = error.value_in(token).map(|json| printable(json.as_bytes()));
            let value = value.map(|value| format!("; it has {value}")).unwrap_or_default();
            format!("the token does not verify, since {error}{value}")
        };
        let verifier = Verifier::new(policy, rules.claims_read.clone());
        let result = match verifier.parse(token) {
            Err(error) => Err(invalid(error)),
            Ok(parsed) => {
                let source = &policy.issuers[parsed.issuer].keys;
                let keys = match source {
                    KeySource::File(_, keys) => Ok(keys.clone()),
                    KeySource::Remote(remote) => super::block_on(remote.fetch())?.map(Into::into),
                };
                keys.map_err(|cause| format!("cannot fetch {source}: {cause}"))
                    .and_then(|keys| verifier.verify(&parsed, &keys).map_err(invalid))
            }
        };
        match result {
            Ok(claims) => self.attributes.token = Token::Verified(claims),
            Err(why) => self.no_token = why,
        }
        Ok(())
    }

    fn read_body(&mut self, head: &Parts, body: &Bytes, max_size: usize, rules: &Rules) {
        self.attributes.body = BodyState::Unreadable;
        match Format::of(&head.headers) {
            Err(unsupported) => self.no_body = (415, unsupported.0.into()),
            Ok(_) if body.len() > max_size => {
                self.no_body = (413, "the body is larger than max_body_size".into());
            }
            Ok(format) => {
                self.attributes.body = BodyState::Read(rules.read_body(body, &format));
            }
        }
    }
}

/// Gives `head` the type that a client would send, unless it has one.
fn body(given: Option<&str>, head: &mut Parts) -> Result<Bytes> {
    let Some(text) = given else { return Ok(Bytes::new()) };
    let bytes = match text.strip_prefix('@') {
        Some(path) => {
            std::fs::read(path).with_context(|| BadUsage(format!("--body: cannot read {path}")))?
        }
        None => text.into(),
    };
    let is_json = matches!(bytes.trim_ascii_start().first(), Some(b'{' | b'['));
    let usual = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
    head.headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(usual));
    Ok(bytes.into())
}

fn head(line: &str, headers: &[String]) -> Result<Parts, BadUsage> {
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
            BadUsage("--request: write a method and a path, as in 'POST /login'".into())
        })?
        .into_parts();
    // It then needs no Host.
    head.version = http::Version::HTTP_2;
    for header in headers {
        let field = header.split_once(':').and_then(|(name, value)| {
            name.parse::<http::HeaderName>().ok().zip(value.trim().parse().ok())
        });
        let (name, value) = field.ok_or_else(|| {
            BadUsage("--header: write a name and a value, as in 'X-API-Key: abc'".into())
        })?;
        head.headers.append(name, value);
    }
    Ok(head)
}
