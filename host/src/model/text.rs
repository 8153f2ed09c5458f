//! Helpers for users' text: escaping and quoting it for messages, checking it, and sorting it.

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

/// The start of untrusted text, quoted and escaped so that a message can hold it.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 48;
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The hint " Did you mean `NAME`?" for the closest of `names`, or nothing if none is close.
pub fn did_you_mean<'a>(wrong: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    // The comparison takes quadratic time, and no real name is longer than this.
    let wrong = wrong[..wrong.floor_char_boundary(256)].to_lowercase();
    let scored = names
        .into_iter()
        .map(|name| (strsim::normalized_damerau_levenshtein(&wrong, &name.to_lowercase()), name));
    let nearest =
        scored.filter(|(score, _)| *score >= 0.6).max_by(|one, other| one.0.total_cmp(&other.0));
    nearest.map(|(_, name)| format!(" Did you mean `{name}`?")).unwrap_or_default()
}

/// Whether two names are equal but for letter case and separators, like `event_id`, `eventId` and
/// `EVENT-ID`. A leading separator counts, so `_id` is not `id`.
#[inline]
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl DoubleEndedIterator<Item = u8> {
        let letters = name.bytes().filter(|byte| !matches!(byte, b'_' | b'-'));
        letters.map(|letter| letter.to_ascii_lowercase())
    }
    let first = |name: &str| name.bytes().next().map(|byte| byte.to_ascii_lowercase());
    // The comparison runs backwards, as many names share a prefix such as `event`.
    first(a) == first(b) && (a == b || letters(a).rev().eq(letters(b).rev()))
}

/// The name in lower case, with `_` between its words: `orderID` becomes `order_id`.
pub fn snake_case(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    let mut snake = String::with_capacity(name.len() + 4);
    for (index, &letter) in letters.iter().enumerate() {
        let starts_word = |before: &char| {
            let is_before_lower = letters.get(index + 1).is_some_and(char::is_ascii_lowercase);
            before.is_ascii_lowercase()
                || before.is_ascii_digit()
                || before.is_ascii_uppercase() && is_before_lower
        };
        if letter.is_ascii_uppercase() && letters[..index].last().is_some_and(starts_word) {
            snake.push('_');
        }
        snake.push(if matches!(letter, '-' | ' ') { '_' } else { letter.to_ascii_lowercase() });
    }
    snake
}

/// The text as one word of a shell command.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    match text.chars().all(|it| it.is_ascii_alphanumeric() || "_-./".contains(it)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', "'\\''")).into(),
    }
}

/// The text's first eight bytes as a number. A sort that compares it first seldom reads the text.
pub fn sort_prefix(text: &str) -> u64 {
    let (mut prefix, length) = ([0; 8], text.len().min(8));
    prefix[..length].copy_from_slice(&text.as_bytes()[..length]);
    u64::from_be_bytes(prefix)
}

/// A table's name without its schema, such as `orders` for `shop.orders`.
pub fn unqualified(table: &str) -> &str {
    table.rsplit_once('.').map_or(table, |(_, name)| name)
}

/// Whether a table or a column can have this name. PostgreSQL would cut a longer one, and so take
/// two names for one.
pub fn is_sql_name(name: &str) -> bool {
    (1..=63).contains(&name.len()) && !name.contains('\0')
}

/// Whether semel takes this as the key of a Redis stream.
pub fn is_stream_key(key: &str) -> bool {
    let is_legal = |c: char| !c.is_control() && !c.is_whitespace() && c != '*';
    (1..=249).contains(&key.len()) && key.chars().all(is_legal)
}

/// Whether Kafka allows a topic to have this name.
pub fn is_topic_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=249).contains(&name.len()) && name.chars().all(is_legal) && !matches!(name, "." | "..")
}

#[test]
fn snake_case_splits_words_however_they_are_joined() {
    let names = ["orderID", "OrderId", "ORDER_ID", "order-id", "Order Id", "order_id"];
    assert_eq!(names.map(snake_case), ["order_id"; 6]);
    assert_eq!(
        ["HTTPStatus", "line2Total", "_é"].map(snake_case),
        ["http_status", "line2_total", "_é"]
    );
}
