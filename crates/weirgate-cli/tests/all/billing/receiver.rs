//! A billing system that receives webhooks.

use std::sync::atomic::{AtomicU16, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use serde_json::{Value, json};

use crate::application::runtime;

pub const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
/// As a status, it makes the receiver hang.
pub const SILENT: u16 = 0;

#[derive(Default)]
pub struct Receiver {
    port: u16,
    status: AtomicU16,
    calls: Mutex<Vec<Value>>,
}

impl Receiver {
    pub fn start(status: u16) -> Arc<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let receiver = Arc::new(Self { port, status: status.into(), ..Self::default() });
        let this = receiver.clone();
        let receive = async move |uri: Uri, headers: HeaderMap, body: String| {
            let status = this.status.load(SeqCst);
            let headers = Value::from_iter(
                headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())),
            );
            this.calls.lock().unwrap().push(
                json!({"path": uri.path(), "headers": headers, "body": body, "status": status}),
            );
            if status == SILENT {
                std::future::pending::<()>().await;
            }
            (StatusCode::from_u16(status).unwrap(), [("location", "/elsewhere")])
        };
        std::thread::spawn(move || {
            runtime().block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                axum::serve(listener, Router::new().fallback(receive)).await.unwrap();
            });
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}/hook", self.port)
    }

    /// The `[notify]` table for this receiver, whose secret is in the file `secret`.
    pub fn table(&self) -> String {
        format!("\n[notify]\nurl = '{}'\nsecret_file = 'secret'\n", self.url())
    }

    pub fn respond_with(&self, status: u16) {
        self.status.store(status, SeqCst);
    }

    pub fn calls(&self) -> Vec<Value> {
        self.calls.lock().unwrap().clone()
    }

    /// These members of the data of each event that was accepted, in order of their text.
    pub fn events(&self, members: &[&str]) -> Value {
        let accepted = self.calls().into_iter().filter(|call| call["status"] == 200);
        let mut events = Vec::from_iter(accepted.map(|call| {
            let event: Value = serde_json::from_str(call["body"].as_str().unwrap()).unwrap();
            assert_eq!(event["type"], "quota.threshold");
            Value::from_iter(members.iter().map(|member| event["data"][member].clone()))
        }));
        events.sort_by_key(Value::to_string);
        events.into()
    }
}
