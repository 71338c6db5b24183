//! Finds the files with limits in a folder and its subfolders.
//!
//! envoyproxy/ratelimit reads every file, whatever its name. So a file is skipped here only if it
//! is clearly something else, such as a backup or a state file.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::config::error::UserError;
use crate::config::file::{MAX_FILE_MIB, RulesFile};
use crate::text::number;

const MAX_FILES: usize = 1000;
/// The most files and folders of any kind to list.
const MAX_ENTRIES: usize = 10_000;
/// How much of a file is searched for a domain.
const MAX_HEAD_BYTES: u64 = 64 << 10;
/// The endings of backups and of documents, which may quote a domain.
const IGNORED_ENDINGS: [&str; 7] = ["~", "#", ".bak", ".old", ".orig", ".disabled", ".md"];

#[derive(Clone, PartialEq, Eq)]
pub struct Folder {
    /// The path of the folder, or of a single file.
    pub path: PathBuf,
    /// The files with limits, sorted by path. Never empty.
    pub(super) files: Vec<RulesFile>,
    /// The files that are skipped.
    pub(super) skipped: Vec<PathBuf>,
}

impl Folder {
    /// Whether `path` is meant for `weirgate envoy`.
    pub fn is_one(path: &Path) -> bool {
        path.is_dir() || is_yaml(path) || head(path).is_ok_and(|text| has_domain(&text))
    }

    pub fn read(path: &Path) -> Result<Self, UserError> {
        let error = |why: &str| UserError(format!("cannot read {}: {why}", path.display()));
        let (paths, skipped): (Vec<_>, Vec<_>) = if path.is_dir() {
            let paths = list(path).map_err(|cause| error(&cause.to_string()))?;
            paths.into_iter().partition(|path| should_read(path))
        } else {
            (vec![path.into()], Vec::new())
        };
        if paths.is_empty() {
            return Err(error(
                "it has no file with a domain; name the folder that the files are in",
            ));
        }
        if paths.len() > MAX_FILES {
            return Err(error(&format!("it has more than {MAX_FILES} files")));
        }
        let mut files = Vec::new();
        let mut bytes = 0;
        for path in &paths {
            let file = RulesFile::read_if_plain(path)?;
            bytes += file.text.len() as u64;
            if bytes > MAX_FILE_MIB << 20 {
                return Err(error(&format!("its files are larger than {MAX_FILE_MIB} MiB")));
            }
            files.push(file);
        }
        Ok(Self { path: path.into(), files, skipped })
    }
}

/// Lists the files under `top`, except hidden ones: Kubernetes keeps the real files in hidden
/// folders, and links to them. Hidden YAML files are listed, so that they get a warning.
fn list(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut pending = vec![top.to_owned()];
    // Links may lead to a folder twice.
    let mut seen = HashSet::from([top.canonicalize()?]);
    while let Some(folder) = pending.pop() {
        let entries = match folder.read_dir() {
            // Every ext4 volume has this folder, which only root can open.
            Err(_) if folder.ends_with("lost+found") => continue,
            Err(error) if folder != top => {
                return Err(io::Error::other(format!("{}: {error}", folder.display())));
            }
            entries => entries?,
        };
        for entry in entries {
            let path = entry?.path();
            if !path.is_dir() {
                files.extend((!is_hidden(&path) || is_yaml(&path)).then_some(path));
            } else if !is_hidden(&path) && seen.insert(path.canonicalize()?) {
                pending.push(path);
            }
            if files.len() + seen.len() > MAX_ENTRIES {
                let max = number(MAX_ENTRIES as u64);
                return Err(io::Error::other(format!("it has more than {max} files and folders")));
            }
        }
    }
    files.sort();
    Ok(files)
}

fn should_read(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    if is_hidden(path) || IGNORED_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return false;
    }
    // A file of limits that is emptied or unreadable must be an error, or a reload would drop its limits.
    let is_bare = path.extension().is_none();
    is_yaml(path)
        || match head(path) {
            Ok(text) => has_domain(&text) || (is_bare && text.trim().is_empty()),
            Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
        }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn is_yaml(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
}

/// The start of a regular file. Reading from a pipe would block, or consume its data.
fn head(path: &Path) -> io::Result<String> {
    if !path.is_file() {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_HEAD_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Whether a line of YAML or JSON starts with the key `domain` or `descriptors`. Either is enough,
/// so that a typo in the other is reported.
fn has_domain(text: &str) -> bool {
    text.split(['\n', '\r']).filter_map(|line| line.split_once(':')).any(|(key, _)| {
        let key = key.trim_matches([' ', '\t', '{', '"', '\'']);
        key.eq_ignore_ascii_case("domain") || key.eq_ignore_ascii_case("descriptors")
    })
}
