//! Keys and values that remember where they were written.

use std::fmt::Display;
use std::str::FromStr;

use super::error::{ConfigError, Location};
use super::values::Switch;
use crate::text::nearest;

#[derive(Clone, Default)]
pub(super) struct Table {
    pub assignments: Vec<Assignment>,
    pub location: Location,
}

/// A single value is a list of one.
#[derive(Clone)]
pub(super) struct Assignment {
    pub key: String,
    pub location: Location,
    pub items: Vec<Item>,
}

#[derive(Clone)]
pub(super) struct Item {
    pub value: Value,
    pub location: Location,
}

#[derive(Clone)]
pub(super) enum Value {
    Text(String),
    Table(Table),
    Other,
}

impl Table {
    pub fn of(assignments: Vec<Assignment>) -> Self {
        Self { assignments, location: Location::Nowhere }
    }

    /// Normalises the spelling of each key, and rejects any that is not `known`. `misplaced_key_hint` gives
    /// the advice for a key of another table.
    pub fn allow_only(
        &mut self,
        known: &[&str],
        misplaced_key_hint: fn(&str) -> Option<&'static str>,
    ) -> Result<(), ConfigError> {
        let mut seen = Vec::new();
        for assignment in &mut self.assignments {
            let key = assignment.key.to_lowercase().replace('-', "_");
            if seen.contains(&key) {
                return Err(assignment.location.error(format!("{key} is set twice; keep one")));
            }
            if !known.contains(&key.as_str()) {
                let fix = match (misplaced_key_hint(&key), nearest(&key, known.iter().copied())) {
                    (Some(advice), _) => advice.to_owned(),
                    (None, Some(near)) => format!("did you mean {near}?"),
                    (None, None) => format!("the keys here are {}", known.join(", ")),
                };
                let message = format!("unknown key {:?}; {fix}", assignment.key);
                return Err(assignment.location.error(message));
            }
            assignment.key.clone_from(&key);
            seen.push(key);
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&Assignment> {
        self.assignments.iter().find(|assignment| assignment.key == key)
    }

    pub fn take(&mut self, key: &str) -> Option<Assignment> {
        let at = self.assignments.iter().position(|assignment| assignment.key == key)?;
        Some(self.assignments.remove(at))
    }

    /// Whether somebody wrote `key`, as opposed to its being absent or a default.
    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some_and(|assignment| assignment.location != Location::Nowhere)
    }

    pub fn one<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, ConfigError> {
        self.get(key).map(|assignment| assignment.single()?.parse()).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, key: &str) -> Result<T, ConfigError> {
        self.one(key)?
            .ok_or_else(|| self.location.error(format!("this needs a {key}, as in {key} = \"…\"")))
    }

    pub fn list<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Vec<T>, ConfigError> {
        self.get(key).iter().flat_map(|assignment| &assignment.items).map(Item::parse).collect()
    }

    pub fn is_on(&self, key: &str) -> Result<bool, ConfigError> {
        Ok(self.one::<Switch>(key)?.is_some_and(|switch| switch.0))
    }

    /// The entries of the table under `key`.
    pub fn nested(&self, key: &str) -> Result<&[Assignment], ConfigError> {
        self.get(key).map_or(Ok(&[]), |assignment| Ok(&assignment.single()?.table()?.assignments))
    }

    /// An error at `key`, or at the table if there is no such key.
    pub fn error(&self, key: &str, message: impl ToString) -> ConfigError {
        self.get(key).map_or(&self.location, |assignment| &assignment.location).error(message)
    }

    pub fn forbid_empty(&self) -> Result<(), ConfigError> {
        match self.assignments.iter().find(|assignment| assignment.is_empty()) {
            Some(empty) => {
                Err(empty.location.error(format!("{} is empty; fill it or remove it", empty.key)))
            }
            None => Ok(()),
        }
    }

    /// Rejects the first of `keys` that was written.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<(), ConfigError> {
        match keys.iter().find(|key| self.has(key)) {
            Some(key) => Err(self.error(key, format!("{key} has no effect {why}"))),
            None => Ok(()),
        }
    }
}

impl Assignment {
    /// An assignment from the flag or variable named `source`.
    pub fn given(key: &str, source: &str, texts: &[String]) -> Self {
        Self::at(Location::Named(source.into()), key, texts)
    }

    pub fn default(key: &str, text: &str) -> Self {
        Self::at(Location::Nowhere, key, &[text.into()])
    }

    fn at(location: Location, key: &str, texts: &[String]) -> Self {
        let items = texts
            .iter()
            .map(|text| Item { value: Value::Text(text.clone()), location: location.clone() });
        Self { key: key.into(), items: items.collect(), location }
    }

    fn is_empty(&self) -> bool {
        match &self.items[..] {
            [Item { value: Value::Table(table), .. }] => table.assignments.is_empty(),
            items => items.is_empty(),
        }
    }

    pub fn single(&self) -> Result<&Item, ConfigError> {
        match &self.items[..] {
            [item] => Ok(item),
            _ => Err(self.location.error(format!("{} takes one value, not a list", self.key))),
        }
    }

    pub fn tables(&self) -> Result<Vec<Table>, ConfigError> {
        self.items.iter().map(|item| item.table().cloned()).collect()
    }
}

impl Item {
    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T, ConfigError> {
        match &self.value {
            Value::Text(text) => text.trim().parse().map_err(|error| self.location.error(error)),
            _ => Err(self.location.error("this must be a text in quotes, or a number")),
        }
    }

    pub fn table(&self) -> Result<&Table, ConfigError> {
        match &self.value {
            Value::Table(table) => Ok(table),
            _ => Err(self.location.error("this must be a table, as in { name = \"value\" }")),
        }
    }
}
