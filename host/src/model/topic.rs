//! Topic patterns, in which `*` stands for any run of characters. A topic's name cannot hold one, so
//! names and patterns share their lists.

use super::text::{is_stream_key, is_topic_name};

/// The most topics that one group reads.
pub const MAX_TOPICS: usize = 1_000;

/// How the names of Kafka's own topics begin, such as `__consumer_offsets`.
const INTERNAL_PREFIX: &str = "__";
/// The characters that give a regular expression away.
const REGEX_SIGNS: [char; 9] = ['^', '$', '\\', '[', '(', '{', '|', '+', '?'];

pub fn is_pattern(entry: &str) -> bool {
    entry.contains('*')
}

/// Whether an entry, which is a name or a pattern, stands for this topic.
pub fn matches(entry: &str, topic: &str) -> bool {
    let Some((start, rest)) = entry.split_once('*') else { return entry == topic };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = topic.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let has_middle = |between: &str| {
        let mut parts = middle.split('*').filter(|part| !part.is_empty());
        parts.try_fold(between, |left, part| Some(left.split_once(part)?.1)).is_some()
    };
    between.is_some_and(has_middle) && !topic.starts_with(INTERNAL_PREFIX)
}

/// Whether any of the entries stands for this topic.
pub fn any_matches(entries: &[String], topic: &str) -> bool {
    entries.iter().any(|entry| matches(entry, topic))
}

/// The number of a pattern's characters that are not `*`. Of two patterns, the higher one wins.
pub fn specificity(pattern: &str) -> usize {
    pattern.bytes().filter(|byte| *byte != b'*').count()
}

/// Advice on an entry that is neither a name nor a pattern that can match. None if it is one.
pub fn advice(entry: &str) -> Option<String> {
    regex_advice(entry).or_else(|| {
        let advice = if !is_topic_name(&entry.replace('*', "x")) {
            "Use a name of 1 to 249 letters, digits, dots, hyphens and underscores, or a pattern \
             in which `*` stands for any run of them"
        } else if is_pattern(entry) && entry.starts_with(INTERNAL_PREFIX) {
            "No pattern matches a topic that begins with `__`, as Kafka's own do. Use its full name"
        } else {
            return None;
        };
        Some(advice.into())
    })
}

/// Advice on an entry that is no key of a Redis stream. None if it is one.
pub fn stream_advice(entry: &str) -> Option<String> {
    let advice = match is_pattern(entry) {
        true => "A group with `source = \"redis\"` takes no patterns. List the keys of its streams",
        false => "Use a stream's key of 1 to 249 bytes, without spaces or control characters",
    };
    (!is_stream_key(entry)).then(|| advice.into())
}

/// Says what to write in place of an entry that looks like a regular expression.
pub fn regex_advice(entry: &str) -> Option<String> {
    if !entry.contains(REGEX_SIGNS) {
        return None;
    }
    let bare = entry.trim_start_matches('^').trim_end_matches('$');
    let literal = |part: &str| part.replace(".*", "*").replace(".+", "*");
    let pattern = bare.split("\\.").map(literal).collect::<Vec<_>>().join(".");
    let fix = match is_pattern(&pattern) && is_topic_name(&pattern.replace('*', "x")) {
        true => format!("Write \"{pattern}\""),
        false => "Write names, or patterns such as \"shop.public.*\"".into(),
    };
    Some(format!(
        "semel takes no regular expressions. {fix}, where `*` stands for any run of characters"
    ))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Tries every run of characters for each `*`.
    fn matches_by_search(pattern: &[u8], topic: &[u8]) -> bool {
        match pattern {
            [] => topic.is_empty(),
            [b'*', rest @ ..] => (0..=topic.len()).any(|at| matches_by_search(rest, &topic[at..])),
            [first, rest @ ..] => {
                topic.first() == Some(first) && matches_by_search(rest, &topic[1..])
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(5_000))]
        #[test]
        fn star_stands_for_any_run_of_characters(pattern in "[a.*]{0,6}", topic in "[a.]{0,6}") {
            let expected = matches_by_search(pattern.as_bytes(), topic.as_bytes());
            prop_assert_eq!(matches(&pattern, &topic), expected);
        }
    }

    #[test]
    fn only_its_name_matches_an_internal_topic() {
        for pattern in ["*", "_*", "*offsets"] {
            assert!(!matches(pattern, "__consumer_offsets"), "{pattern}");
        }
        assert!(matches("__heartbeat", "__heartbeat") && matches("*", "_own"));
    }

    #[test]
    fn wrong_entry_is_told_what_to_write() {
        for (entry, part) in [
            (r"^shop\..*", r#"Write "shop.*""#),
            (r"^shop\.public\..+$", r#"Write "shop.public.*""#),
            ("orders-(eu|us)", "Write names, or patterns"),
            ("shop *", "Use a name"),
            ("", "Use a name"),
            ("__debezium*", "Use its full name"),
        ] {
            assert!(advice(entry).is_some_and(|advice| advice.contains(part)), "{entry}");
        }
        assert_eq!(["orders", "*", "shop.*.orders"].map(advice), [None, None, None]);
    }
}
