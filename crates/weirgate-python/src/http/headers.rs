//! Headers on their way between Python and the layer.

use http::{HeaderMap, HeaderName, HeaderValue};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

/// The names to remove, in lower case, and the headers to add. So the others keep their order and spelling.
pub type Changes<'py> = (Vec<Bound<'py, PyBytes>>, Vec<(Bound<'py, PyBytes>, Bound<'py, PyBytes>)>);

/// Reads pairs of bytes, as ASGI has them, or of Latin-1 text, as WSGI has. The layer does not see a header that
/// HTTP forbids.
pub fn read(pairs: &Bound<'_, PyAny>) -> PyResult<HeaderMap> {
    let mut headers = HeaderMap::with_capacity(pairs.len()?.min(64));
    for pair in pairs.try_iter()? {
        let pair = pair?;
        let name = with_bytes(&pair.get_item(0)?, HeaderName::from_bytes)?;
        if let (Ok(name), Ok(value)) =
            (name, with_bytes(&pair.get_item(1)?, HeaderValue::from_bytes)?)
        {
            _ = headers.try_append(name, value);
        }
    }
    Ok(headers)
}

fn with_bytes<T>(text: &Bound<'_, PyAny>, read: impl FnOnce(&[u8]) -> T) -> PyResult<T> {
    match text.cast::<PyString>() {
        Ok(text) => Ok(read(&Vec::from_iter(
            text.to_string_lossy().chars().map(|it| it.try_into().unwrap_or(b'?')),
        ))),
        Err(_) => Ok(read(&text.extract::<std::borrow::Cow<'_, [u8]>>()?)),
    }
}

pub fn changes<'py>(py: Python<'py>, before: &HeaderMap, after: &HeaderMap) -> Changes<'py> {
    let differs = |name: &HeaderName| before.get_all(name) != after.get_all(name);
    let bytes = |name: &HeaderName| PyBytes::new(py, name.as_ref());
    let added = after.iter().filter(|(name, _)| differs(name));
    (
        before.keys().filter(|name| differs(name)).map(bytes).collect(),
        added.map(|(name, value)| (bytes(name), PyBytes::new(py, value.as_bytes()))).collect(),
    )
}
