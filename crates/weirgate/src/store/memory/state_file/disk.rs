//! The state file on disk: its lock, and how redb reads and writes it.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Bound::Unbounded;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redb::backends::FileBackend;
use redb::{BackendError, StorageBackend};

use super::error::FileError;

const IN_USE: &str = "another process has it open; give each instance a file of its own";
const RETRY_EVERY: Duration = Duration::from_millis(20);

/// A file that stays locked until its last clone is dropped. redb's own lock would end with a failed write.
#[derive(Clone, Debug)]
pub(super) struct LockedFile {
    backend: Arc<Unlocking>,
    identity: Identity,
}

/// Unlocks when it is dropped. Closing would not, while a program that another thread is starting still has a
/// copy of the descriptor.
#[derive(Debug)]
struct Unlocking {
    file: FileBackend,
    /// A forked child must leave its parent's lock alone.
    process: u32,
}

impl Drop for Unlocking {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            _ = self.file.close();
        }
    }
}

impl LockedFile {
    /// Creates an empty file if there is none.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        Self::open_within(path, Duration::ZERO)
    }

    pub fn open_within(path: &Path, timeout: Duration) -> Result<Self, FileError> {
        let (start, mut has_logged) = (Instant::now(), false);
        loop {
            match Self::try_open(path)? {
                Some(file) => return Ok(file),
                None if start.elapsed() >= timeout => return Err(IN_USE.into()),
                None if std::mem::replace(&mut has_logged, true) => {
                    std::thread::sleep(RETRY_EVERY);
                }
                None => tracing::info!("waiting for another process to close {}", path.display()),
            }
        }
    }

    /// `None` if another process or store has locked the file.
    fn try_open(path: &Path) -> Result<Option<Self>, FileError> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = match options.read(true).write(true).create(true).truncate(false).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err("its folder does not exist".into());
            }
            result => result?,
        };
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err("it is not a file".into());
        }
        let backend = Unlocking { file: FileBackend::new(file), process: std::process::id() };
        let file = Self { backend: backend.into(), identity: identity(&metadata) };
        // Another process may have replaced the file just before the lock was taken.
        let is_ours =
            file.backend.file.try_lock_range(Unbounded, Unbounded)? && file.is_at(path)?;
        Ok(is_ours.then_some(file))
    }

    pub fn is_at(&self, path: &Path) -> io::Result<bool> {
        match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            metadata => Ok(identity(&metadata?) == self.identity),
        }
    }

    pub fn is_empty(&self) -> Result<bool, FileError> {
        Ok(self.len()? == 0)
    }
}

type Identity = (u64, u64);

#[cfg(unix)]
fn identity(metadata: &Metadata) -> Identity {
    use std::os::unix::fs::MetadataExt;
    (metadata.dev(), metadata.ino())
}

/// Any file at the path counts as the same one.
#[cfg(not(unix))]
fn identity(_: &Metadata) -> Identity {
    (0, 0)
}

impl StorageBackend for LockedFile {
    fn len(&self) -> Result<u64, BackendError> {
        self.backend.file.len()
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.backend.file.read(offset, out)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.backend.file.set_len(len)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.backend.file.sync_data()
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.backend.file.write(offset, data)
    }
}

/// A view of a file that keeps all writes in memory. redb writes to a database when it opens it, so
/// a file is validated through this view first.
#[derive(Debug)]
pub(super) struct DryRun {
    file: LockedFile,
    changes: Mutex<Changes>,
}

#[derive(Debug)]
struct Changes {
    len: u64,
    /// The file has been truncated to this offset, and reads as zeros past it.
    intact: u64,
    /// The blocks that have been written, by offset.
    blocks: BTreeMap<u64, Vec<u8>>,
}

const BLOCK: u64 = 4096;

impl DryRun {
    pub fn of(file: &LockedFile) -> Result<Self, FileError> {
        let len = file.len()?;
        let changes = Changes { len, intact: len, blocks: BTreeMap::new() };
        Ok(Self { file: file.clone(), changes: changes.into() })
    }

    fn block(&self, changes: &Changes, start: u64) -> Result<Vec<u8>, BackendError> {
        if let Some(block) = changes.blocks.get(&start) {
            return Ok(block.clone());
        }
        let mut block = vec![0; BLOCK as usize];
        let intact = changes.intact.saturating_sub(start).min(BLOCK) as usize;
        self.file.read(start, &mut block[..intact])?;
        Ok(block)
    }
}

impl StorageBackend for DryRun {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.changes.lock().len)
    }

    fn read(&self, mut offset: u64, mut out: &mut [u8]) -> Result<(), BackendError> {
        let changes = self.changes.lock();
        if offset.saturating_add(out.len() as u64) > changes.len {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        while !out.is_empty() {
            let block = self.block(&changes, offset - offset % BLOCK)?;
            offset += io::Write::write(&mut out, &block[(offset % BLOCK) as usize..])? as u64;
        }
        Ok(())
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        changes.blocks.split_off(&len);
        (changes.len, changes.intact) = (len, changes.intact.min(len));
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(())
    }

    fn write(&self, mut offset: u64, mut data: &[u8]) -> Result<(), BackendError> {
        let mut changes = self.changes.lock();
        while !data.is_empty() {
            let start = offset - offset % BLOCK;
            let mut block = self.block(&changes, start)?;
            offset += io::Read::read(&mut data, &mut block[(offset % BLOCK) as usize..])? as u64;
            changes.blocks.insert(start, block);
        }
        Ok(())
    }
}
