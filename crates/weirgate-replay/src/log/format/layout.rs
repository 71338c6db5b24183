//! A text format: a sequence of parts, each of which uses the first of its choices that matches.

use smallvec::SmallVec;

use super::escapes::Escapes;
use super::fields::Fields;
use super::template::Template;

/// Warnings that a guess may be wrong. Each text follows a count such as "12 lines".
pub type Caveats = SmallVec<[&'static str; 2]>;

pub struct Layout {
    pub name: &'static str,
    escapes: Escapes,
    parts: Vec<Vec<Choice>>,
}

pub struct Choice {
    template: Template,
    /// The format's name, if this choice identifies a variant of it.
    name: Option<&'static str>,
    caveat: Option<&'static str>,
}

impl Choice {
    pub fn new(template: Template) -> Self {
        Self { template, name: None, caveat: None }
    }

    pub fn named(self, name: &'static str) -> Self {
        Self { name: Some(name), ..self }
    }

    pub fn with_caveat(self, caveat: &'static str) -> Self {
        Self { caveat: Some(caveat), ..self }
    }
}

impl Layout {
    pub fn new(name: &'static str, escapes: Escapes) -> Self {
        Self { name, escapes, parts: Vec::new() }
    }

    pub fn then(mut self, choices: impl IntoIterator<Item = Choice>) -> Self {
        self.parts.push(choices.into_iter().collect());
        self
    }

    /// Matches `text`, and returns the format's name. Whatever follows the last part is ignored.
    pub fn fit<'a>(
        &'a self,
        mut text: &'a [u8],
        fields: &mut Fields<'a>,
        caveats: &mut Caveats,
    ) -> Option<&'static str> {
        let escapes = self.escapes.for_line(text);
        let mut name = self.name;
        for choices in &self.parts {
            let choice;
            (choice, text) = choices
                .iter()
                .find_map(|choice| Some((choice, choice.template.fit(text, escapes, fields)?)))?;
            name = choice.name.unwrap_or(name);
            if let Some(caveat) = choice.caveat {
                caveats.push(caveat);
            }
        }
        Some(name)
    }

    /// The variable of the first template at which `text` stops matching.
    pub fn stops_at(&self, text: &[u8]) -> Option<&str> {
        self.parts.first()?.first()?.template.stops_at(text)
    }
}
