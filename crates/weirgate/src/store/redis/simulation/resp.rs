//! The server's side of Redis's protocol.

use std::fmt::Display;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

pub(super) type Command = Vec<Vec<u8>>;

/// Returns `None` once the client has hung up.
pub(super) async fn read_command(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<Command> {
    let mut command = Command::new();
    for _ in 0..read_length(stream).await? {
        let length = read_length(stream).await?;
        let mut word = vec![0; length + 2];
        stream.read_exact(&mut word).await.ok()?;
        word.truncate(length);
        command.push(word);
    }
    Some(command)
}

async fn read_length(stream: &mut (impl AsyncBufRead + Unpin)) -> Option<usize> {
    let mut line = String::new();
    stream.read_line(&mut line).await.ok()?;
    line.get(1..)?.trim_end().parse().ok()
}

pub(super) fn integer(number: impl Display) -> String {
    format!(":{number}\r\n")
}

pub(super) fn text(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

pub(super) fn error(message: impl Display) -> String {
    format!("-{message}\r\n")
}

pub(super) fn array(items: &[String]) -> String {
    format!("*{}\r\n{}", items.len(), items.concat())
}
