//! Hides what looks like users' data in a text that comes without a public version: one from a
//! handler, from the database, or stored by an earlier release.

const MAX_CHARS: usize = 300;
const MASK: char = '…';
const QUOTES: [(char, char); 7] =
    [('"', '"'), ('\'', '\''), ('{', '}'), ('“', '”'), ('‘', '’'), ('«', '»'), ('»', '«')];
/// What is quoted after one of these is a name from the schema.
const BEFORE_NAMES: [&str; 4] = ["relation", "table", "column", "constraint"];
/// Text in backticks is a name, except after these words in serde_json's errors.
const BEFORE_VALUES: [&str; 3] = ["variant", "character", "boolean"];

/// Conceals a message of an earlier release. Those have semel's own words, whose numbers stay, and
/// after a colon the words of whatever failed.
pub fn without_values_after_colon(message: &str) -> String {
    match message.lines().next().unwrap_or_default().split_once(": ") {
        Some((own, other)) => format!("{}: {}", without_quotes(own), without_values(other)),
        None => without_quotes(message),
    }
}

/// The message's first line, with `…` in place of whatever it quotes.
pub fn without_quotes(message: &str) -> String {
    let line = message.trim_start().lines().next().unwrap_or_default();
    let (mut rest, mut kept) = (&line[..line.floor_char_boundary(4 * MAX_CHARS)], String::new());
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        let Some(close) = closing_quote(&kept, next, rest) else {
            kept.push(next);
            continue;
        };
        let (inside, after) = split_at_close(rest, close);
        let is_name = follows(&kept, &BEFORE_NAMES)
            && inside.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        kept.push(next);
        if is_name {
            kept.push_str(inside)
        } else {
            kept.push(MASK)
        }
        kept.push(close);
        rest = after;
    }
    match kept.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}{MASK}", &kept[..end]),
        None => kept,
    }
}

/// Like [`without_quotes`], and also hides the words that look like data: those with a digit or an
/// `@`, or after a `=`. Reasons that differ only in such words come out the same.
pub fn without_values(message: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || "_-+.:/@%".contains(c);
    let (line, mut kept) = (without_quotes(message), String::new());
    for piece in line.split_inclusive(|c| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
        let is_data = word.contains(|c: char| c.is_numeric() || c == '@')
            || !word.is_empty() && kept.ends_with('=');
        let is_name = kept.ends_with("(SQLSTATE ")
            || kept.strip_suffix('"').is_some_and(|before| follows(before, &BEFORE_NAMES));
        if is_data && !is_name {
            kept.push(MASK)
        } else {
            kept.push_str(word)
        }
        kept.push_str(&piece[word.len()..]);
    }
    kept
}

fn follows(before: &str, words: &[&str]) -> bool {
    before
        .strip_suffix(' ')
        .and_then(|it| it.rsplit(' ').next())
        .is_some_and(|it| words.contains(&it))
}

/// The character that ends the quotation which `opening` starts, if it starts one.
fn closing_quote(before: &str, opening: char, after: &str) -> Option<char> {
    let suffix = after.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let is_apostrophe =
        before.ends_with(char::is_alphabetic) && ["", "s", "t", "re", "ve", "ll"].contains(&suffix);
    match opening {
        '\'' if is_apostrophe => None,
        '`' => follows(before, &BEFORE_VALUES).then_some('`'),
        _ => QUOTES.iter().find(|(open, _)| *open == opening).map(|(_, close)| *close),
    }
}

/// The quoted text and what follows it. A quotation that is not closed runs to the line's end.
fn split_at_close(text: &str, close: char) -> (&str, &str) {
    let split = |at: usize| (&text[..at], &text[at + close.len_utf8()..]);
    let closes = |(inside, after): &(&str, &str)| {
        let escapes = inside.len() - inside.trim_end_matches('\\').len();
        escapes.is_multiple_of(2) && !after.starts_with(char::is_alphanumeric)
    };
    let found = match close {
        // Braces nest.
        '}' => text
            .rfind(close)
            .filter(|_| text.matches('{').count() < text.matches('}').count())
            .map(split),
        _ => text.match_indices(close).map(|(at, _)| split(at)).find(closes),
    };
    found.unwrap_or((text, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_leave_a_reason_and_names_stay() {
        for (reason, shown) in [
            ("order 6b0d549b-6f03 is -12.50 short.", "order … is … short."),
            ("mail to a.b@example.com bounced, user=tail", "mail to … bounced, user=…"),
            (r#"the text "a \" b\\" is not a UUID"#, r#"the text "…" is not a UUID"#),
            (
                r#"invalid input value for enum mood: "a"b c""#,
                r#"invalid input value for enum mood: "…""#,
            ),
            ("the event's name b'x y' isn't 'it's so'", "the event's name b'…' isn't '…'"),
            (r#"cannot use {"a":{"b":true},"c":null} here"#, "cannot use {…} here"),
            (r#"cut {"a":{"b":1},"c":tr"#, "cut {…}"),
            ("cut \"in the midd", "cut \"…\""),
            (
                "unknown variant `gold`; missing field `total`",
                "unknown variant `…`; missing field `total`",
            ),
            ("ungültige Eingabe: »geheim«", "ungültige Eingabe: »…«"),
            (
                "row for relation \"items_v2\" violates constraint \"n_check\" (SQLSTATE 23514)\nRow (1, x)",
                "row for relation \"items_v2\" violates constraint \"n_check\" (SQLSTATE 23514)",
            ),
        ] {
            assert_eq!(without_values(reason), shown);
        }
        assert_eq!(without_values(&"é".repeat(5_000)).chars().count(), MAX_CHARS + 1);
    }

    #[test]
    fn numbers_before_the_colon_stay() {
        let pause = "51 of its last 100 events failed, the last with: card";
        assert_eq!(without_values_after_colon(&format!("{pause} 4111")), format!("{pause} …"));
    }
}
