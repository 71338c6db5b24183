//! Translates Apache's `LogFormat` into the syntax of a [template](super::template).

enum Piece<'a> {
    Literal(&'a str),
    Variable(String),
    /// A pattern for `strptime`. Several may make up one time.
    Time(&'a str),
}

pub fn translate(text: &str) -> Result<String, String> {
    // A time in seconds is parsed together with its fraction.
    let text = text.replace("sec}t.%{msec_frac}t", "sec}t").replace("sec}t.%{usec_frac}t", "sec}t");
    let mut text = &*text;
    let mut pieces = Vec::new();
    while let Some((literal, rest)) = text.split_once('%') {
        // Modifiers may precede the letter: the statuses to log it for, and `<` or `>` for
        // redirects.
        let is_modifier = |c: char| c.is_ascii_digit() || "!,<>".contains(c);
        let rest = rest.trim_start_matches(is_modifier);
        let (argument, rest) = match rest.strip_prefix('{') {
            Some(rest) => rest.split_once('}').ok_or("a %{ has no }")?,
            None => ("", rest),
        };
        let rest = rest.trim_start_matches(is_modifier);
        let letters = if rest.starts_with('^') { 3 } else { 1 };
        let letter;
        (letter, text) = rest.split_at_checked(letters).ok_or("a % has no letter after it")?;
        pieces.extend([Piece::Literal(literal), directive(letter, argument)]);
    }
    pieces.push(Piece::Literal(text));
    Ok(join(&pieces))
}

fn directive<'a>(letter: &str, argument: &'a str) -> Piece<'a> {
    let name = match (letter, argument) {
        ("%", _) => return Piece::Literal("%"),
        ("t", "") => return Piece::Variable("[${start_time}]".into()),
        ("t", _) => match argument.trim_start_matches("begin:").trim_start_matches("end:") {
            "sec" | "msec" | "usec" => "start_time",
            "msec_frac" | "usec_frac" => return Piece::Time("%f"),
            pattern => return Piece::Time(pattern),
        },
        ("i", _) if argument.eq_ignore_ascii_case("host") => "host",
        ("i", _) => return Piece::Variable(format!("${{http_{argument}}}")),
        // With mod_remoteip, `%a` is the client and `%{c}a` is the proxy.
        ("a", "") => "client_ip",
        ("a" | "h", _) => "remote_host",
        ("r", _) => "request",
        ("m", _) => "request_method",
        ("U", _) => "uri",
        ("H", _) => "server_protocol",
        ("q", _) => "args",
        ("s", _) => "status",
        ("b" | "B", _) => "body_bytes_sent",
        ("O", _) => "bytes_sent",
        ("V", _) => "host",
        ("v", _) => "server_name",
        _ => "any",
    };
    Piece::Variable(format!("${{{name}}}"))
}

/// Joins the pieces into a template. Consecutive time pieces, and the text between them, become one
/// pattern.
fn join(pieces: &[Piece<'_>]) -> String {
    let mut template = String::new();
    let mut is_in_time = false;
    for (at, piece) in pieces.iter().enumerate() {
        match piece {
            Piece::Literal(text) => template.push_str(text),
            Piece::Variable(text) => template.push_str(text),
            Piece::Time(pattern) => {
                template.push_str(if is_in_time { "" } else { "${start_time:" });
                template.push_str(pattern);
                is_in_time = matches!(pieces.get(at + 2), Some(Piece::Time(_)));
                template.push_str(if is_in_time { "" } else { "}" });
            }
        }
    }
    template
}
