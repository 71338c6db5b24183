//! Why the file did not work, in an operator's words.

use std::{fmt, io};

use rusqlite::ErrorCode;

#[derive(Debug)]
pub(super) enum FileError {
    /// Another thread or process has the lock. Nothing was done, so try again.
    Busy,
    Foreign,
    LaterRelease,
    ReadOnly,
    Damaged,
    /// The disk is full, or the file is at its cap.
    Full,
    /// There is no room for a new counter.
    Crowded,
    LogFull,
    Io(io::Error),
    Other(rusqlite::Error),
}

impl FileError {
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full | Self::Crowded | Self::LogFull)
    }
}

impl From<rusqlite::Error> for FileError {
    fn from(error: rusqlite::Error) -> Self {
        let code = error.sqlite_error().map(|error| error.extended_code.get());
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => Self::Busy,
            Some(ErrorCode::NotADatabase) => Self::Foreign,
            Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
                Self::ReadOnly
            }
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged,
            Some(ErrorCode::DiskFull) => Self::Full,
            _ if code == Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => Self::Full,
            _ => Self::Other(error),
        }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            io::ErrorKind::PermissionDenied | io::ErrorKind::ReadOnlyFilesystem => Self::ReadOnly,
            _ => Self::Io(error),
        }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Busy => "another process has kept it locked for longer than the timeout",
            Self::Foreign => {
                "it is not a shared file of Weirgate, and is left as it is; name a new file"
            }
            Self::LaterRelease => "it is from a later release of Weirgate, and is left as it is",
            Self::ReadOnly => "this user may not write to it, or to its folder",
            Self::Damaged => "it is damaged; restore it, or delete it to start afresh",
            Self::Full => "its disk is full, or it has reached max_bytes",
            Self::Crowded => "it is near max_bytes, and takes no new keys until others expire",
            Self::LogFull => {
                "its log has reached max_bytes; end any program that keeps reading the file"
            }
            Self::Io(error) => return error.fmt(f),
            Self::Other(error) => {
                return write!(f, "{error}; check the disk, and any limit on the size of files");
            }
        })
    }
}
