//! The rules file, from bytes to a table.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use super::error::{ConfigError, Location, UserError};
use super::table::{Assignment, Item, Table, Value};
use crate::text::number;

pub(super) const MAX_FILE_MIB: u64 = 8;
/// Parsing takes up to 150 bytes for a token, and over 1,000 for a table, however short they are.
const MAX_TOKENS: u64 = 2_000_000;
const MAX_TABLES: u64 = 200_000;

#[derive(Clone, PartialEq, Eq)]
pub struct RulesFile {
    pub path: PathBuf,
    pub(super) text: String,
}

impl RulesFile {
    pub fn read(path: &Path) -> Result<Self, UserError> {
        Ok(Self { path: path.into(), text: read_text(path).map_err(UserError)? })
    }

    /// Reads only a regular file. Opening a pipe would block until it has a writer, even after a file has
    /// replaced it.
    pub fn read_if_plain(path: &Path) -> Result<Self, UserError> {
        match path.metadata() {
            Ok(metadata) if !metadata.is_file() => {
                Err(UserError(format!("cannot read {}: it is not a file", path.display())))
            }
            _ => Self::read(path),
        }
    }

    /// The folder that the file's relative paths start from.
    pub(super) fn folder(&self) -> Option<&Path> {
        self.path.parent()
    }

    pub(super) fn table(&self) -> Result<Table, ConfigError> {
        check_size(&self.text)?;
        let parsed = DeTable::parse(&self.text).map_err(|error| {
            error
                .span()
                .map_or(Location::Nowhere, Location::File)
                .error(format!("this is not valid TOML: {}", error.message()))
                .unreadable()
        })?;
        Ok(table(parsed.get_ref(), Location::Nowhere))
    }
}

pub(super) fn read_text(path: &Path) -> Result<String, String> {
    read_text_up_to(path, MAX_FILE_MIB)
}

pub(super) fn read_text_up_to(path: &Path, max_mib: u64) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(&read_bytes(path, max_mib)?) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(format!(
            "cannot read {}: it is not UTF-8; save it in that encoding",
            path.display()
        )),
    }
}

pub(super) fn read_bytes(path: &Path, max_mib: u64) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let max = max_mib << 20;
    let error = match File::open(path).and_then(|file| file.take(max + 1).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 > max => format!("it is larger than {max_mib} MiB"),
        Ok(_) => return Ok(bytes),
        Err(error) => error.to_string(),
    };
    Err(format!("cannot read {}: {error}", path.display()))
}

/// Rejects a text that would take too much memory to parse. Counting its tokens allocates nothing.
fn check_size(text: &str) -> Result<(), ConfigError> {
    let (mut tokens, mut tables) = (0, 0);
    for token in Source::new(text).lex() {
        tokens += 1;
        match token.kind() {
            TokenKind::LeftSquareBracket | TokenKind::LeftCurlyBracket | TokenKind::Dot => {
                tables += 1;
            }
            TokenKind::Comment | TokenKind::Whitespace => {}
            // A pattern is kept as the pieces between its slashes and stars.
            _ => {
                let bytes = &text.as_bytes()[token.span().start()..token.span().end()];
                tokens += bytes.iter().filter(|&&byte| byte == b'/' || byte == b'*').count() as u64;
            }
        }
        let excess = match (tokens > MAX_TOKENS, tables > MAX_TABLES) {
            (true, _) => format!("{} keys, values and separators", number(MAX_TOKENS)),
            (_, true) => format!("{} tables and lists", number(MAX_TABLES)),
            _ => continue,
        };
        return Err(ConfigError::new(format!(
            "it has more than {excess}; move addresses to a clients_file, and customers to overrides"
        )));
    }
    Ok(())
}

fn table(table: &DeTable<'_>, location: Location) -> Table {
    let mut pairs: Vec<_> = table.iter().collect();
    pairs.sort_by_key(|(key, _)| key.span().start);
    let assignments = pairs.into_iter().map(|(key, value)| {
        let items = match value.get_ref() {
            DeValue::Array(values) => values.iter().map(item).collect(),
            _ => vec![item(value)],
        };
        Assignment { key: key.get_ref().to_string(), location: Location::File(key.span()), items }
    });
    Table { assignments: assignments.collect(), location }
}

/// Every plain value becomes text, so that it is read just as a flag's is.
fn item(value: &Spanned<DeValue<'_>>) -> Item {
    let location = Location::File(value.span());
    let value = match value.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => Value::Text(number.to_string()),
        DeValue::Float(number) => Value::Text(number.to_string()),
        DeValue::Boolean(truth) => Value::Text(truth.to_string()),
        DeValue::Table(inner) => Value::Table(table(inner, location.clone())),
        DeValue::Datetime(_) | DeValue::Array(_) => Value::Other,
    };
    Item { value, location }
}
