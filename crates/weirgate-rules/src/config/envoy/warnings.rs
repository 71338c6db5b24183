//! Warnings about settings that are valid, but do not do what they seem to.

use crate::config::error::Location;
use crate::config::file::RulesFile;
use crate::text::count;

/// The same mistake is often repeated, so each is reported once, at its first location.
#[derive(Default)]
pub(super) struct Warnings {
    /// The index of the file that is being read.
    pub file: usize,
    all: Vec<Warning>,
}

struct Warning {
    message: String,
    file: usize,
    location: Location,
    repeats: u64,
}

impl Warnings {
    pub fn add(&mut self, location: &Location, message: impl Into<String>) {
        let message = message.into();
        match self.all.iter_mut().find(|earlier| earlier.message == message) {
            Some(earlier) => earlier.repeats += 1,
            None => self.all.push(Warning {
                message,
                file: self.file,
                location: location.clone(),
                repeats: 0,
            }),
        }
    }

    pub fn into_lines(self, files: &[RulesFile]) -> impl Iterator<Item = String> {
        self.all.into_iter().map(|Warning { message, file, location, repeats }| {
            let RulesFile { path, text } = &files[file];
            let start = if let Location::File(span) = location { span.start } else { 0 };
            let line = text[..text.floor_char_boundary(start)].matches('\n').count() + 1;
            let more = match repeats {
                0 => String::new(),
                _ => format!(" (and in {})", count(repeats, "more place")),
            };
            format!("{}:{line}: {message}{more}", path.display())
        })
    }
}
