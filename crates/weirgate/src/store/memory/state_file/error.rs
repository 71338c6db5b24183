/// Why the state file cannot be used. Callers only show its message.
pub(super) type FileError = Box<dyn std::error::Error + Send + Sync>;
