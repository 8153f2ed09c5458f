//! Putting users' text into messages.

use std::borrow::Cow;

/// Escapes control characters, so that a text can neither forge a log line nor drive a terminal.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { String::from(c) };
    text.chars().map(escape).collect::<String>().into()
}

/// " Did you mean `NAME`?", or nothing if no name is close.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    // No name is longer, and the comparison takes quadratic time.
    let wrong = wrong[..wrong.floor_char_boundary(256)].to_lowercase();
    let scored = names
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase()), name));
    let nearest =
        scored.filter(|(score, _)| *score >= 0.6).max_by(|one, other| one.0.total_cmp(&other.0));
    nearest.map(|(_, name)| format!(" Did you mean `{name}`?")).unwrap_or_default()
}

/// The text as one word of a shell command.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', "'\\''")).into(),
    }
}

/// Sorts as the text's first eight bytes do, and spares a sort most visits to the text.
pub fn sort_prefix(text: &str) -> u64 {
    let (mut prefix, length) = ([0; 8], text.len().min(8));
    prefix[..length].copy_from_slice(&text.as_bytes()[..length]);
    u64::from_be_bytes(prefix)
}
