//! Reading the body of a call.

use std::time::Duration;

use bytesize::ByteSize;
use http::StatusCode;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::serve::body::Problem;
use crate::serve::net::Upload;

pub async fn json(body: Upload, most_bytes: usize, patience: Duration) -> Result<Value, Problem> {
    let bytes = match tokio::time::timeout(patience, Limited::new(body, most_bytes).collect()).await
    {
        Ok(Ok(collected)) => collected.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            let most = ByteSize(most_bytes as u64).to_string().replace(".0 ", " ");
            let detail = format!("the body is larger than {most}");
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", detail));
        }
        Ok(Err(_)) => return Err(Problem::bad_request("the request's body broke off")),
        Err(_) => {
            let detail = "the body did not arrive in time";
            return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", detail));
        }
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
