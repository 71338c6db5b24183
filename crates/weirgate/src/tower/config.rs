//! What a layer's services share.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, request, response};

use crate::Pending;
use crate::http::{Gate, Rejection, Settlement};

type Settle = Arc<dyn Fn(&response::Parts) -> Settlement + Send + Sync>;
type Respond = Arc<dyn Fn(Rejection) -> Pending<Response<Bytes>> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Config {
    pub gate: Gate<request::Parts>,
    pub settle: Option<Settle>,
    pub respond: Option<Respond>,
}
