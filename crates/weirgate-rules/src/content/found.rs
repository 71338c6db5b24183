//! What the readings of a body have found for each field.

use smallvec::SmallVec;

use super::field::{Field, Position, Reach};

const MAX_VALUES: usize = 8;

pub(super) const NOT_TEXT: &str = "is a list or an object, and not a text";
const NOT_UTF_8: &str = "must be sent in UTF-8";

/// Whether every application would read a value, or only some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    Sure,
    Loose,
}

#[derive(Default)]
pub struct Found {
    /// Each once.
    pub values: SmallVec<[Vec<u8>; 1]>,
    /// Whether one of them stands under the exact name, in the format that the request declares.
    pub is_sure: bool,
    /// Why an application may read a value that is not among these. It ends a sentence on the field.
    pub doubt: Option<&'static str>,
}

pub(super) struct Findings<'a> {
    pub fields: &'a [Field],
    /// With places in `fields`.
    found: SmallVec<[(usize, Found); 2]>,
}

impl<'a> Findings<'a> {
    pub fn new(fields: &'a [Field]) -> Self {
        Self { fields, found: SmallVec::new() }
    }

    fn entry(&mut self, field: usize) -> &mut Found {
        let at = self.found.iter().position(|(known, _)| *known == field).unwrap_or_else(|| {
            self.found.push((field, Found::default()));
            self.found.len() - 1
        });
        &mut self.found[at].1
    }

    /// Takes in a plain value, at which `reach` has arrived.
    pub fn add(&mut self, field: usize, reach: Reach, certainty: Certainty, value: &[u8]) {
        match self.fields[field].position(reach) {
            Position::Above => return,
            Position::Below => return self.doubt(field, NOT_TEXT),
            Position::At => {}
        }
        // Forms come here with what was not UTF-8 replaced. Applications each do that in their own way.
        if !str::from_utf8(value).is_ok_and(|text| !text.contains(char::REPLACEMENT_CHARACTER)) {
            return self.doubt(field, NOT_UTF_8);
        }
        let found = self.entry(field);
        found.is_sure |= reach.is_exact && certainty == Certainty::Sure;
        match found.values.iter().any(|known| known == value) {
            true => {}
            false if found.values.len() < MAX_VALUES => found.values.push(value.into()),
            false => found.doubt = Some("has more than one value"),
        }
    }

    /// The fields that a top-level `name` leads into, each with its place.
    pub fn named<'n>(&self, name: &'n str) -> impl Iterator<Item = (usize, Reach)> + use<'a, 'n> {
        let fields = self.fields.iter().enumerate();
        fields
            .filter(|(_, field)| field.may_follow(Reach::START, name))
            .filter_map(|(at, field)| Some((at, field.follow(Reach::START, name)?)))
    }

    pub fn doubt(&mut self, field: usize, why: &'static str) {
        self.entry(field).doubt.get_or_insert(why);
    }

    pub fn doubt_all(&mut self, why: &'static str) {
        (0..self.fields.len()).for_each(|field| self.doubt(field, why));
    }

    pub fn doubt_all_but_ascii(&mut self) {
        for (_, found) in &mut self.found {
            if found.values.iter().any(|value| !value.is_ascii()) {
                found.doubt.get_or_insert(NOT_UTF_8);
            }
        }
    }

    pub fn into_found(self) -> Vec<(Field, Found)> {
        self.found.into_iter().map(|(at, found)| (self.fields[at].clone(), found)).collect()
    }
}
