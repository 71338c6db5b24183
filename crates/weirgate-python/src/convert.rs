//! Python's values as the library's.

use std::net::IpAddr;
use std::str::FromStr;
use std::time::Duration;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyInt, PyString, PyTuple};
use weirgate::{Algorithm, Dollars, Key, Quota};
use weirgate_rules::config::Time;

use crate::error;

const MAX_KEY_DEPTH: usize = 8;

#[inline]
pub fn key(value: &Bound<'_, PyAny>) -> PyResult<Key> {
    match value.cast::<PyString>().ok().and_then(|text| text.to_str().ok()) {
        Some(text) => Ok(text.into()),
        None => any_key(value, 0),
    }
}

fn any_key(value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Key> {
    if let Ok(text) = value.cast::<PyString>() {
        // A lone surrogate is not UTF-8, and a client can send one in JSON.
        let with_surrogates =
            |_| any_key(&text.call_method1("encode", ("utf-8", "surrogatepass"))?, depth);
        text.to_str().map(Key::from).or_else(with_surrogates)
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        Ok(bytes.as_bytes().into())
    } else if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        let as_digits =
            |_| key(&value.py().get_type::<PyInt>().call_method1("__repr__", (value,))?);
        value.extract::<i64>().map(Key::from).or_else(as_digits)
    } else if let Ok(parts) = value.cast::<PyTuple>() {
        if depth == MAX_KEY_DEPTH {
            return Err(PyValueError::new_err(format!(
                "a key has at most {MAX_KEY_DEPTH} levels of tuples"
            )));
        }
        let parts = parts.iter().map(|part| any_key(&part, depth + 1));
        parts.reduce(|first, next| Ok(first?.join(next?))).unwrap_or(Ok(().into()))
    } else if value.is_none() {
        Err(PyTypeError::new_err(
            "a key cannot be None, or all callers without one would share a limit",
        ))
    } else if is_address(value)? {
        Ok(value.extract::<IpAddr>()?.into())
    } else {
        let kind = value.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "a key is a str, bytes, an int, an IP address or a tuple of them, and not {kind}"
        )))
    }
}

fn is_address(value: &Bound<'_, PyAny>) -> PyResult<bool> {
    let module = value.py().import("ipaddress")?;
    Ok(value.is_instance(&module.getattr("IPv4Address")?)?
        || value.is_instance(&module.getattr("IPv6Address")?)?)
}

pub fn cost(value: &Bound<'_, PyAny>) -> PyResult<u64> {
    value.extract().map_err(|_| {
        let message = format!("a cost is a whole number from 0 to 2**64 - 1, and not {value:?}");
        if value.is_instance_of::<PyInt>() {
            PyValueError::new_err(message)
        } else {
            PyTypeError::new_err(message)
        }
    })
}

pub fn parse<T: FromStr<Err: std::fmt::Display>>(text: &str) -> PyResult<T> {
    text.parse().map_err(error::config)
}

/// One text, or a list of them.
pub fn texts(value: &Bound<'_, PyAny>, what: &str) -> PyResult<Vec<String>> {
    let several = |_| value.try_iter()?.map(|item| item?.extract()).collect::<PyResult<_>>();
    let texts = value.extract().map(|text| vec![text]).or_else(several);
    texts.map_err(|_| {
        PyTypeError::new_err(format!("write {what} or a list of such, and not {value:?}"))
    })
}

/// `algorithm` is for the quotas that name none.
pub fn quotas(value: &Bound<'_, PyAny>, algorithm: Option<Algorithm>) -> PyResult<Vec<Quota>> {
    let read = |text: &String| {
        let quota: Quota = text.parse().map_err(|cause| {
            match text.matches('/').count() > 1 && text.contains([',', ';']) {
                true => {
                    error::config(format!("give several quotas as a list, and not as {text:?}"))
                }
                false => error::config(cause),
            }
        })?;
        let names_none = quota.algorithm() == Some(Algorithm::SlidingWindow)
            && !text.to_lowercase().contains("sliding");
        Ok(algorithm
            .filter(|_| names_none)
            .map_or(quota, |algorithm| quota.with_algorithm(algorithm)))
    };
    match &texts(value, "a quota such as \"100/1m\"")?[..] {
        [] => Err(error::config("the list of quotas is empty, so nothing would be limited")),
        texts => texts.iter().map(read).collect(),
    }
}

/// Seconds, a `timedelta`, or a text such as `"5m"`.
pub fn duration(value: &Bound<'_, PyAny>) -> PyResult<Duration> {
    if let Ok(text) = value.cast::<PyString>() {
        return Ok(parse::<Time>(text.to_str()?)?.0);
    }
    let message = || {
        format!(
            "a time is a number of seconds from 0, a timedelta or a text such as \"5m\", and not {value:?}"
        )
    };
    match value.extract::<f64>() {
        Ok(_) if value.is_instance_of::<PyBool>() => Err(PyTypeError::new_err(message())),
        Ok(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        Ok(_) => Err(PyValueError::new_err(message())),
        Err(_) => value.extract().map_err(|_| PyTypeError::new_err(message())),
    }
}

/// A text such as `"$0.40"`, or a number of dollars. A number is rounded up to a billionth.
pub fn dollars(value: &Bound<'_, PyAny>) -> PyResult<Dollars> {
    let text = value.str()?;
    Dollars::from_number(text.to_str()?, 0).map_or_else(|| parse(text.to_str()?), Ok)
}

/// Converts an argument that may be left out.
pub fn optional<T>(
    value: Option<&Bound<'_, PyAny>>,
    convert: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    value.map(convert).transpose()
}
