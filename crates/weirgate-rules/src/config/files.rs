//! The files that a rules file names.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::error::{ConfigError, Location};
use super::file::read_text;
use super::hash::RulesHash;
use super::table::Table;
use crate::cost::PriceList;

/// The cap on all named files together. Each rule keeps its own copy, so a file counts once for each rule.
const MAX_TOTAL_MIB: usize = 128;

/// The metadata that shows whether a file has changed, without reading it.
#[derive(Clone, PartialEq, Eq)]
pub struct FileStamp {
    pub path: PathBuf,
    /// The length, modification time and creation time. `None` if the file is missing.
    state: Option<(u64, Option<SystemTime>, Option<SystemTime>)>,
}

impl FileStamp {
    pub fn of(path: &Path) -> Self {
        let metadata = path.metadata().ok();
        let state = metadata.map(|file| (file.len(), file.modified().ok(), file.created().ok()));
        Self { path: path.into(), state }
    }
}

/// Reads the files that a rules file names, and records which, so that a reload can watch them.
#[derive(Default)]
pub(super) struct Files<'a> {
    /// Where the relative paths in the rules file start.
    pub folder: Option<&'a Path>,
    pub stamps: RefCell<Vec<FileStamp>>,
    pub warnings: RefCell<Vec<String>>,
    pub bytes_read: Cell<usize>,
    pub networks_read: Cell<usize>,
    pub hash: RefCell<RulesHash>,
    pub price_lists: RefCell<HashMap<PathBuf, Arc<PriceList>>>,
}

impl Files<'_> {
    pub fn path(&self, table: &Table, key: &str) -> Result<Option<PathBuf>, ConfigError> {
        if table.one::<String>(key)?.is_some_and(|text| text.contains("://")) {
            let advice = format!("{key} takes the path of a file, and no URL; download it first");
            return Err(table.error(key, advice).secret());
        }
        Ok(table.one::<PathBuf>(key)?.map(|path| self.start_of(table, key).join(path)))
    }

    /// Where a relative path under `key` starts.
    pub fn start_of(&self, table: &Table, key: &str) -> &Path {
        let in_file = table
            .get(key)
            .is_some_and(|assignment| matches!(assignment.location, Location::File(_)));
        self.folder.filter(|_| in_file).unwrap_or(Path::new(""))
    }

    /// Records that the rules depend on `path`, so that changing it reloads them.
    pub fn watch(&self, path: &Path) {
        self.stamps.borrow_mut().push(FileStamp::of(path));
    }

    /// Reads and watches the file that `key` names.
    pub fn text(&self, table: &Table, key: &str) -> Result<Option<(PathBuf, String)>, ConfigError> {
        let Some(path) = self.path(table, key)? else { return Ok(None) };
        self.watch(&path);
        let text = read_text(&path).map_err(|error| table.error(key, error))?;
        self.count_bytes(text.len()).map_err(|error| table.error(key, error))?;
        Ok(Some((path, text)))
    }

    /// Like [`text`](Self::text), for a secret, which is one line.
    pub fn secret(&self, table: &Table, key: &str) -> Result<Option<String>, ConfigError> {
        let Some((path, text)) = self.text(table, key)? else { return Ok(None) };
        match text.trim() {
            "" => Err(table.error(key, format!("{} is empty", path.display()))),
            text if !text.bytes().all(|byte| byte.is_ascii_graphic()) => Err(table.error(
                key,
                format!("{} must have only the secret, with no space in it", path.display()),
            )),
            text => Ok(Some(text.into())),
        }
    }

    pub fn count_bytes(&self, len: usize) -> Result<(), String> {
        self.bytes_read.update(|bytes| bytes + len);
        if self.bytes_read.get() > MAX_TOTAL_MIB << 20 {
            return Err(format!(
                "the files that the rules name are larger than {MAX_TOTAL_MIB} MiB; a file counts \
                 once for each rule that names it"
            ));
        }
        Ok(())
    }
}
