//! Reading the body of a call.

use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirgate_rules::web::problem::Problem;

use crate::net::Upload;

pub async fn json(body: Upload, max_bytes: usize, timeout: Duration) -> Result<Value, Problem> {
    let bytes = match tokio::time::timeout(timeout, Limited::new(body, max_bytes).collect()).await {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            return Err(Problem::too_large(max_bytes));
        }
        Ok(Err(_)) => return Err(Problem::incomplete_body()),
        Err(_) => return Err(Problem::too_slow()),
    };
    serde_json::from_slice(&bytes)
        .map_err(|error| Problem::bad_request(format!("the body is not JSON: {error}")))
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Result<T, Problem> {
    if !value.is_object() {
        return Err(Problem::bad_request("the body must be a JSON object"));
    }
    serde_path_to_error::deserialize(value).map_err(Problem::bad_request)
}
