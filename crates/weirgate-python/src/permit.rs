//! What an admitted request holds.

use pyo3::prelude::*;

use crate::call::Call;
use crate::decision::Decision;
use crate::sync::Owned;
use crate::{convert, error};

#[pyclass(frozen, module = "weirgate._native")]
pub struct Permit {
    /// A traceback can keep the Python object for long, so this is taken out when the work ends.
    open: Owned<weirgate::Permit>,
    decision: weirgate::Decision,
}

impl Permit {
    pub fn new(permit: weirgate::Permit) -> Self {
        Self { decision: permit.decision().clone(), open: Owned::new(permit) }
    }

    fn open(&self) -> PyResult<weirgate::Permit> {
        let permit = self.open.lock().clone();
        permit.ok_or_else(|| {
            error::misuse("this permit has been released, or belongs to the parent process")
        })
    }
}

#[pymethods]
impl Permit {
    #[getter]
    fn decision(&self) -> Decision {
        Decision(self.decision.clone())
    }

    fn settle(&self, cost: &Bound<'_, PyAny>, price: Option<&Bound<'_, PyAny>>) -> PyResult<Call> {
        let (cost, price) = (convert::cost(cost)?, convert::optional(price, convert::dollars)?);
        let permit = self.open()?;
        Ok(Call::new(async move {
            let settling = price
                .map_or_else(|| permit.settle(cost), |price| permit.settle_priced(cost, price));
            drop(permit);
            settled(settling.await)
        }))
    }

    fn refund(&self) -> PyResult<Call> {
        let permit = self.open()?;
        Ok(Call::new(async move {
            let settling = permit.refund();
            drop(permit);
            settled(settling.await)
        }))
    }

    fn add_used(&self, units: &Bound<'_, PyAny>) -> PyResult<()> {
        self.open()?.add_used(convert::cost(units)?);
        Ok(())
    }

    fn release(&self, py: Python<'_>) {
        let permit = self.open.lock().take();
        py.detach(|| drop(permit));
    }
}

/// The work is done by now, so a store that fails must not fail it. The library sends the settlement later.
fn settled(result: Result<(), weirgate::store::StoreError>) -> PyResult<bool> {
    match result {
        Err(cause) if cause.is_invalid() => Err(error::store(cause)),
        result => Ok(result.is_ok()),
    }
}
