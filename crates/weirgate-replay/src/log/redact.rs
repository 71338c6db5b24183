//! Redacts a line that could not be parsed, and keeps enough to recognise it. Any part of such a
//! line may be a secret.

/// More than is ever shown.
const MAX_BYTES: usize = 1024;
const MAX_WORD: usize = 16;
const MAX_NUMBER: usize = 4;

/// Keeps punctuation, plain words and short numbers. Anything else, and any named value, becomes `*`.
pub fn redact(line: &[u8]) -> Vec<u8> {
    let is_in_word =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte) || *byte > 127;
    let line = &line[..line.len().min(MAX_BYTES)];
    let mut shown = Vec::new();
    let mut is_value = false;
    for piece in line.chunk_by(|a, b| is_in_word(a) == is_in_word(b)) {
        if is_in_word(&piece[0]) {
            shown.extend(if is_plain(piece) && !is_value { piece } else { b"*" });
            continue;
        }
        let opens = piece.iter().any(|byte| b"=?".contains(byte)) || piece.starts_with(b"\":");
        let closes = piece.iter().any(|byte| b"\" ,&;".contains(byte));
        is_value = opens || (is_value && !closes);
        shown.extend(piece);
    }
    shown
}

fn is_plain(word: &[u8]) -> bool {
    let all = |test: fn(&u8) -> bool, bytes: &[u8]| {
        bytes.iter().all(|byte| test(byte) || b"_-".contains(byte))
    };
    let is_letters = all(u8::is_ascii_uppercase, word)
        || (word[0].is_ascii_alphabetic() && all(u8::is_ascii_lowercase, &word[1..]));
    (is_letters && word.len() <= MAX_WORD)
        || (all(u8::is_ascii_digit, word) && word.len() <= MAX_NUMBER)
}
