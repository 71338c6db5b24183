//! A client of a running instance's admin API.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Method, Request, StatusCode};
use http_body_util::BodyExt;
use serde_json::Value;
use weirgate_rules::config::UserError;
use weirgate_rules::web::client;

/// A report on millions of clients takes a while.
const TIMEOUT: Duration = Duration::from_mins(10);

pub struct Admin {
    address: SocketAddr,
    token: Option<String>,
}

impl Admin {
    pub fn new(mut address: SocketAddr, token: Option<String>) -> Self {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Self { address, token }
    }

    pub fn is_listening(&self) -> bool {
        TcpStream::connect_timeout(&self.address, Duration::from_secs(1)).is_ok()
    }

    pub async fn get(&self, path: &str, pairs: &[(&str, &str)]) -> Result<Bytes> {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
        self.call(Method::GET, &format!("{path}?{query}"), Bytes::new()).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Bytes> {
        self.call(Method::POST, path, body.to_string().into()).await
    }

    async fn call(&self, method: Method, target: &str, body: Bytes) -> Result<Bytes> {
        let mut request =
            Request::builder().method(method).uri(format!("http://{}{target}", self.address));
        if let Some(token) = &self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let exchange = async {
            let (head, body) = client::send(request, body, None).await?.into_parts();
            anyhow::Ok((head.status, body.collect().await?.to_bytes()))
        };
        let exchanged = tokio::time::timeout(TIMEOUT, exchange).await.map_err(Into::into).flatten();
        let exchanged = exchanged.map_err(|error| anyhow!("{}", error.root_cause()));
        let (status, body) =
            exchanged.with_context(|| format!("cannot reach the instance at {}", self.address))?;
        if status.is_success() {
            return Ok(body);
        }
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail = problem["detail"]
            .as_str()
            .map_or_else(|| format!("it responds with {status}"), str::to_owned);
        Err(match status {
            StatusCode::UNAUTHORIZED => UserError(
                "set WEIRGATE_ADMIN_TOKEN or --admin-token-file to the instance's admin token"
                    .into(),
            )
            .into(),
            _ if status.is_client_error() => UserError(detail).into(),
            _ => anyhow!("the instance at {}: {detail}", self.address),
        })
    }
}
