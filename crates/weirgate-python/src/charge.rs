//! What is asked of one limiter, or of several together.

use std::time::Duration;

use pyo3::prelude::*;
use weirgate::charge::Joined;
use weirgate::{Dollars, Key, Quota};

use crate::call::Call;
use crate::decision::Decision;
use crate::limiter::{Limiter, done};
use crate::permit::Permit;
use crate::{convert, error};

/// It is plain data, so it can be kept, and used again, also after a fork.
#[pyclass(frozen, module = "weirgate._native")]
#[derive(Clone)]
pub struct Charge(Vec<Part>);

#[derive(Clone)]
struct Part {
    limiter: Limiter,
    key: Key,
    cost: Option<u64>,
    plan: Option<Vec<Quota>>,
    price: Option<Dollars>,
    model: Option<String>,
    label: Option<String>,
    weight: Option<f32>,
}

/// An admission as Python gets it: a permit, or the decision that has refused.
#[derive(IntoPyObject)]
enum Acquired {
    Permit(Permit),
    Refused(Decision),
}

#[pymethods]
impl Charge {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        limiter: &Limiter,
        key: &Bound<'_, PyAny>,
        cost: Option<&Bound<'_, PyAny>>,
        plan: Option<&Bound<'_, PyAny>>,
        price: Option<&Bound<'_, PyAny>>,
        model: Option<String>,
        label: Option<String>,
        weight: Option<f32>,
    ) -> PyResult<Self> {
        Ok(Self(vec![Part {
            limiter: limiter.clone(),
            key: convert::key(key)?,
            cost: convert::optional(cost, convert::cost)?,
            plan: convert::optional(plan, |plan| limiter.quotas_of(plan))?,
            price: convert::optional(price, convert::dollars)?,
            model,
            label,
            weight,
        }]))
    }

    fn join(&self, other: &Self) -> Self {
        Self([&self.0[..], &other.0].concat())
    }

    fn check(&self, wait: Option<&Bound<'_, PyAny>>) -> PyResult<Call> {
        let wait = max_wait(wait)?;
        Ok(self.call(move |charge| {
            let decision = match wait {
                Some(wait) => charge.pace(wait).check(),
                None => charge.check(),
            };
            decision.map(Decision::checked)
        }))
    }

    fn acquire(&self, wait: Option<&Bound<'_, PyAny>>) -> PyResult<Call> {
        let wait = max_wait(wait)?;
        Ok(self.call(move |charge| {
            let acquired = match wait {
                Some(wait) => charge.pace(wait).acquire(),
                None => charge.acquire(),
            };
            acquired.map(|acquired| match acquired {
                Ok(permit) => Ok(Acquired::Permit(Permit::new(permit))),
                Err(refusal) => {
                    Decision::checked(refusal.decision().clone()).map(Acquired::Refused)
                }
            })
        }))
    }

    fn peek(&self) -> Call {
        self.call(|charge| charge.peek().map(|decision| Ok(Decision(decision))))
    }

    fn spend(&self) -> Call {
        self.call(|charge| charge.spend().map(Decision::checked))
    }

    fn refund(&self) -> Call {
        self.call(|charge| charge.refund().map(|decision| Ok(Decision(decision))))
    }

    fn reset(&self) -> Call {
        self.call(|charge| charge.reset().map(done))
    }

    fn credit(&self, id: String) -> Call {
        let part = self.0[0].clone();
        Call::new(async move {
            let credited = part.build().await?.credit(&id);
            credited.await.map_err(error::store)
        })
    }
}

fn max_wait(wait: Option<&Bound<'_, PyAny>>) -> PyResult<Option<Duration>> {
    Ok(convert::optional(wait, convert::duration)?.filter(|wait| !wait.is_zero()))
}

impl Charge {
    fn call<T, F>(
        &self,
        work: impl FnOnce(weirgate::Charge<'static, Joined<'static>>) -> F + Send + 'static,
    ) -> Call
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
        F: Future<Output = PyResult<T>> + Send,
    {
        let parts = self.0.clone();
        Call::new(async move {
            let mut charges = Vec::with_capacity(parts.len());
            for part in &parts {
                charges.push(part.build().await?);
            }
            work(weirgate::Charge::all(charges).expect("a charge has a part")).await
        })
    }
}

impl Part {
    async fn build(&self) -> PyResult<weirgate::Charge<'static>> {
        let mut charge = self.limiter.built()?.ready().await.charge(self.key).into_owned();
        charge = self.cost.into_iter().fold(charge, weirgate::Charge::cost);
        charge = self.plan.iter().fold(charge, |charge, plan| charge.plan(plan.iter().copied()));
        charge = self.price.into_iter().fold(charge, weirgate::Charge::price);
        charge = self.model.iter().fold(charge, |charge, model| charge.model(model));
        charge = self.label.iter().fold(charge, |charge, label| charge.label(label));
        Ok(self.weight.into_iter().fold(charge, weirgate::Charge::weight))
    }
}
