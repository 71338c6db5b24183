//! The package's exceptions, which are defined in Python.

use std::fmt::Display;

use pyo3::PyErr;

pyo3::import_exception!(weirgate._errors, Error);
pyo3::import_exception!(weirgate._errors, ConfigError);
pyo3::import_exception!(weirgate._errors, StoreError);

pub fn config(cause: impl Display) -> PyErr {
    ConfigError::new_err(cause.to_string())
}

pub fn store(error: weirgate::store::StoreError) -> PyErr {
    if error.is_invalid() { misuse(error) } else { StoreError::new_err(error.to_string()) }
}

pub fn misuse(cause: impl Display) -> PyErr {
    Error::new_err(cause.to_string())
}
