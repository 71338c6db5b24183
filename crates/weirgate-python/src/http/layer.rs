//! The settings of a middleware, and the layer that this process has built from them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use http::{HeaderName, Method, Request, Response, Version};
use http_body::Body;
use http_body_util::{BodyExt, Full};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use tower_layer::Layer as _;
use tower_service::Service;
use weirgate::http::{Clients, Headers, Rejection};
use weirgate::{Key, Quota, RateLimitLayer};
use weirgate_rules::RulesLayer;
use weirgate_rules::config::{Config, Flags, Purpose, RuleFlags, RulesFile};

use super::application::{Application, Failed};
use super::exchange::{Exchange, Responding, ResponseBody};
use super::headers;
use super::inbox::Inbox;
use crate::limiter::Limiter;
use crate::sync::Lazy;
use crate::{convert, error, logs, termination};

/// The bytes that a request's target cannot have. A query comes with its escapes, and a path without.
const IN_QUERY: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>').add(b'`');
const IN_PATH: &AsciiSet = &IN_QUERY.add(b'%').add(b'?');

#[pyclass(frozen, module = "weirgate._native")]
pub struct Layer(Kind);

enum Kind {
    Limit(Limit, Lazy<RateLimitLayer>),
    Rules(Rules),
}

struct Rules {
    path: PathBuf,
    flags: Flags,
    built: Lazy<RulesLayer>,
}

struct Limit {
    limiter: Limiter,
    key_header: Option<String>,
    clients: Clients,
    headers: Headers,
    max_delay: Duration,
}

/// What the application's functions have said of a request.
#[derive(Clone)]
struct Shape {
    key: Option<Key>,
    cost: Option<u64>,
    plan: Option<Vec<Quota>>,
}

#[pymethods]
impl Layer {
    #[staticmethod]
    fn for_limiter(
        limiter: &Limiter,
        key_header: Option<String>,
        trusted_proxies: Option<&Bound<'_, PyAny>>,
        client_ip_header: Option<String>,
        ipv6_prefix: Option<u8>,
        headers: Option<&str>,
        max_delay: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        for name in key_header.iter().chain(&client_ip_header) {
            if let Some(rest) = name.strip_prefix("HTTP_") {
                return Err(error::config(format!(
                    "name the header as it is sent: {}",
                    rest.replace('_', "-")
                )));
            }
            name.parse::<HeaderName>()
                .map_err(|_| error::config(format!("{name:?} is not a header's name")))?;
        }
        if ipv6_prefix.is_some_and(|bits| bits > 128) {
            return Err(error::config("ipv6_prefix is at most 128"));
        }
        let proxies = convert::optional(trusted_proxies, |it| {
            convert::texts(it, "a range such as \"10.0.0.0/8\"")
        })?;
        if client_ip_header.is_some() && proxies.as_ref().is_none_or(Vec::is_empty) {
            return Err(error::config("client_ip_header has no effect without trusted_proxies"));
        }
        let mut clients = ipv6_prefix.into_iter().fold(Clients::new(), Clients::ipv6_prefix);
        clients = client_ip_header.iter().fold(clients, |clients, name| clients.header(name));
        for network in proxies.unwrap_or_default() {
            clients = clients.trust(convert::parse(&network)?);
        }
        let limit = Limit {
            limiter: limiter.clone(),
            key_header,
            clients,
            headers: headers.map_or(Ok(Headers::default()), convert::parse)?,
            max_delay: convert::optional(max_delay, convert::duration)?.unwrap_or_default(),
        };
        Ok(Self(Kind::Limit(limit, Lazy::new())))
    }

    #[staticmethod]
    fn for_rules(py: Python<'_>, path: PathBuf, store: Option<String>) -> PyResult<Self> {
        logs::start();
        let flags = store
            .into_iter()
            .fold(Flags::new(Purpose::Layer), |flags, url| flags.with_argument("store", url));
        let path = std::path::absolute(path)?;
        py.detach(|| {
            let file = RulesFile::read(&path).map_err(error::config)?;
            let config = Config::load(&flags, &RuleFlags::default(), Some(&file)).map_err(error::config)?;
            if !config.settings.names_store() {
                return Err(error::config(format!(
                    "{} names no store, so each worker would count by itself; add store = \"limits.db\", or \
                     store = \"memory\" for one process",
                    path.display()
                )));
            }
            config.settings.store.iter().try_for_each(|store| store.verify().map_err(error::config))
        })?;
        Ok(Self(Kind::Rules(Rules { path, flags, built: Lazy::new() })))
    }

    /// Whether `start` will not have to wait for the rules to be loaded.
    #[getter]
    fn is_ready(&self) -> bool {
        !matches!(&self.0, Kind::Rules(rules) if rules.built.get().is_none())
    }

    fn prepare(&self, py: Python<'_>) -> PyResult<()> {
        let Kind::Rules(rules) = &self.0 else { return Ok(()) };
        py.detach(|| rules.layer().map(drop))
    }

    /// `line` has the method, the decoded path, the query and the version. `shape` has the key, the cost
    /// and the plan.
    fn start<'py>(
        &self,
        line: (PyBackedStr, PyBackedBytes, PyBackedBytes, PyBackedStr),
        headers: &Bound<'py, PyAny>,
        peer: Option<&str>,
        shape: Option<[Option<Bound<'py, PyAny>>; 3]>,
    ) -> PyResult<Exchange> {
        let (method, path, query, version) = line;
        let headers = headers::read(headers)?;
        let mut request = Request::new(());
        let is_valid = set_line(&mut request, &method, &path, &query);
        *request.version_mut() =
            if version.starts_with('1') { Version::HTTP_11 } else { Version::HTTP_2 };
        request.headers_mut().clone_from(&headers);
        // A peer on a Unix socket, or a test client, is on this host.
        let peer = peer.and_then(|it| it.split('%').next()?.parse::<IpAddr>().ok());
        request
            .extensions_mut()
            .insert(SocketAddr::new(peer.unwrap_or(Ipv4Addr::LOCALHOST.into()), 0));
        if let (Some([key, cost, plan]), Kind::Limit(limit, _)) = (shape, &self.0) {
            request.extensions_mut().insert(Shape {
                key: convert::optional(key.as_ref(), convert::key)?,
                cost: convert::optional(cost.as_ref(), convert::cost)?,
                plan: convert::optional(plan.as_ref(), |plan| limit.limiter.quotas_of(plan))?,
            });
        }

        let (application, upload) =
            (Application::default(), Inbox::of_length(body_length(&request)));
        let request = request.map(|()| upload.clone());
        let (responding, runtime): (Responding, _) = match &self.0 {
            Kind::Limit(limit, built) => {
                let mut service = built.get_or_build(|| limit.build())?.layer(application.clone());
                let reconciled = limit.limiter.built()?.reconciled();
                let respond = async move {
                    reconciled.await;
                    service.call(request).await.map(boxed)
                };
                (respond.boxed(), None)
            }
            Kind::Rules(_) if !is_valid => {
                let rejection =
                    Rejection::bad_request("the request's method or target is not valid");
                let response = boxed(Response::<Bytes>::from(rejection).map(Full::new));
                (std::future::ready(Ok(response)).boxed(), None)
            }
            Kind::Rules(rules) => {
                let layer = rules.layer()?;
                let mut service = layer.layer(application.clone());
                (
                    async move { service.call(request).await.map(boxed) }.boxed(),
                    Some(layer.runtime().clone()),
                )
            }
        };
        Ok(Exchange::new(responding, application, upload, headers, runtime))
    }
}

impl Rules {
    fn layer(&self) -> PyResult<&RulesLayer> {
        self.built.get_or_build(|| {
            termination::flush_on_sigterm();
            RulesLayer::with_flags(&self.path, self.flags.clone()).map_err(error::config)
        })
    }
}

impl Limit {
    fn build(&self) -> PyResult<RateLimitLayer> {
        let layer = RateLimitLayer::new(self.limiter.built()?.limiter.clone());
        let layer = self.key_header.iter().fold(layer, |layer, name| layer.key_header(name));
        let layer =
            layer.clients(self.clients.clone()).headers(self.headers).max_delay(self.max_delay);
        Ok(layer.charge(|request, mut charge| {
            if let Some(Shape { key, cost, plan }) = request.extensions.get() {
                charge = key.iter().fold(charge, |charge, key| charge.key(*key));
                charge = cost.iter().fold(charge, |charge, cost| charge.cost(*cost));
                charge = plan.iter().fold(charge, |charge, plan| charge.plan(plan.iter().copied()));
            }
            Ok(charge)
        }))
    }
}

/// Returns whether HTTP allows the method and the target.
fn set_line(request: &mut Request<()>, method: &str, path: &[u8], query: &[u8]) -> bool {
    let slash = if path.starts_with(b"/") { "" } else { "/" };
    let mark = if query.is_empty() { "" } else { "?" };
    let target = format!(
        "{slash}{}{mark}{}",
        percent_encode(path, IN_PATH),
        percent_encode(query, IN_QUERY)
    );
    let has_method = method.parse().map(|method| *request.method_mut() = method).is_ok();
    target.try_into().map(|uri| *request.uri_mut() = uri).is_ok() && has_method
}

/// `None` if only the body's end will tell.
fn body_length(request: &Request<()>) -> Option<u64> {
    let is_open_ended = request.headers().contains_key(TRANSFER_ENCODING)
        || request.version() == Version::HTTP_2
            && ![Method::GET, Method::HEAD].contains(request.method());
    let announced =
        request.headers().get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.trim().parse().ok());
    announced.or((!is_open_ended).then_some(0))
}

fn boxed<B: Body<Data = Bytes> + Send + 'static>(response: Response<B>) -> Response<ResponseBody> {
    response.map(|body| body.map_err(|_| Failed).boxed_unsync())
}
