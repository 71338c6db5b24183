//! The values that have been found in a body, for each field.

use smallvec::SmallVec;

use super::field::{Field, PathMatch, Position};

const MAX_VALUES: usize = 8;

pub(super) const NOT_TEXT: &str = "is a list or an object, and not a text";
const NOT_UTF_8: &str = "must be sent in UTF-8";

/// Whether every application would read a value, or only some.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Certainty {
    Declared,
    Possible,
}

#[derive(Default)]
pub struct Found {
    /// The distinct values.
    pub values: SmallVec<[Vec<u8>; 1]>,
    /// Whether a value was found under the field's exact name, in the format that the request
    /// declares.
    pub is_exact: bool,
    /// Why an application may read a value that is not in `values`. The text follows the field's
    /// name in an error message.
    pub ambiguity: Option<&'static str>,
}

pub(super) struct FieldCollector<'a> {
    pub fields: &'a [Field],
    /// Each result, with its field's index in `fields`.
    found: SmallVec<[(usize, Found); 2]>,
}

impl<'a> FieldCollector<'a> {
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

    /// Records a scalar value, whose path has matched the field as far as `matched`.
    pub fn add(&mut self, field: usize, matched: PathMatch, certainty: Certainty, value: &[u8]) {
        match self.fields[field].position(matched) {
            Position::Above => return,
            Position::Below => return self.mark_ambiguous(field, NOT_TEXT),
            Position::At => {}
        }
        // The form parser replaces invalid UTF-8, and each application does that differently.
        if !str::from_utf8(value).is_ok_and(|text| !text.contains(char::REPLACEMENT_CHARACTER)) {
            return self.mark_ambiguous(field, NOT_UTF_8);
        }
        let found = self.entry(field);
        found.is_exact |= matched.is_exact && certainty == Certainty::Declared;
        match found.values.iter().any(|known| known == value) {
            true => {}
            false if found.values.len() < MAX_VALUES => found.values.push(value.into()),
            false => found.ambiguity = Some("has more than one value"),
        }
    }

    /// The fields whose path may start with the top-level `name`, each with its index.
    pub fn named<'n>(
        &self,
        name: &'n str,
    ) -> impl Iterator<Item = (usize, PathMatch)> + use<'a, 'n> {
        let fields = self.fields.iter().enumerate();
        fields
            .filter(|(_, field)| field.may_follow(PathMatch::START, name))
            .filter_map(|(at, field)| Some((at, field.follow(PathMatch::START, name)?)))
    }

    pub fn mark_ambiguous(&mut self, field: usize, why: &'static str) {
        self.entry(field).ambiguity.get_or_insert(why);
    }

    pub fn mark_all_ambiguous(&mut self, why: &'static str) {
        (0..self.fields.len()).for_each(|field| self.mark_ambiguous(field, why));
    }

    pub fn mark_non_ascii_ambiguous(&mut self) {
        for (_, found) in &mut self.found {
            if found.values.iter().any(|value| !value.is_ascii()) {
                found.ambiguity.get_or_insert(NOT_UTF_8);
            }
        }
    }

    pub fn into_found(self) -> Vec<(Field, Found)> {
        self.found.into_iter().map(|(at, found)| (self.fields[at].clone(), found)).collect()
    }
}
