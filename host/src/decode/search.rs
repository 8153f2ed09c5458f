//! Turns an id as a person types it into the claims that it may be stored under.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    id::{IdPart, encode, part_of_bytes},
    position,
};

/// The longest text that is searched for. It exceeds the longest claim, which is a conflict's.
const MAX_BYTES: usize = 4 << 10;

/// What to look for in the database, to find the events that a typed id may mean.
pub struct IdSearch {
    /// The id as it was typed.
    pub id: String,
    /// Inclusive ranges of claimed ids that match, for the guard's index to search.
    pub ranges: Vec<(String, String)>,
    /// The ways in which a producer may have written the id, without any scope.
    pub texts: Vec<String>,
}

impl IdSearch {
    /// A search for the id itself, the ids whose first part it is, and the conflicts of either.
    /// A position finds the ids that are made of it.
    pub fn new(typed: &str) -> Result<Self> {
        let trimmed = typed.trim();
        ensure!(!trimmed.is_empty(), "the id is empty. Give it as its producer sent it");
        ensure!(
            typed.len() <= MAX_BYTES,
            "no id has more than {MAX_BYTES} bytes, and this has {}",
            typed.len()
        );
        let (mut ids, mut texts) = (Vec::new(), Vec::new());
        // Spaces may be part of an id, or have been pasted along with it.
        for text in [typed, trimmed] {
            if let Ok(Value::Array(mut parts)) = serde_json::from_str(text) {
                parts.iter_mut().for_each(normalise);
                texts.extend(parts.first().and_then(Value::as_str).map(String::from));
                ids.push(Value::Array(parts).to_string());
            }
            // The text is also tried as it is, since a JSON number of 32 digits is stored that way.
            texts.push(text.to_owned());
            texts.extend(normalised(text));
        }
        let uuids: Vec<Uuid> = texts.iter().filter_map(|text| text.parse().ok()).collect();

        let mut prefixes = Vec::new();
        let whole = [typed, trimmed].into_iter().flat_map(|text| {
            let as_typed = (!text.contains(char::is_control)).then(|| IdPart::Text(text.into()));
            as_typed.into_iter().chain(part_of_bytes(text.as_bytes()))
        });
        let binary = normalised(trimmed).and_then(|text| text.parse::<Uuid>().ok());
        for part in whole.chain(binary.map(|uuid| IdPart::Binary(uuid.into()))) {
            prefixes.push(format!("[{},", part.to_json()));
            ids.push(encode(vec![part], None, None));
        }
        let reuses = |id: &str| format!("[{{\"reuses\":{}", json!(id));
        let conflicts = ids.iter().map(|id| reuses(id) + ",");
        let scoped_conflicts = prefixes.iter().map(|prefix| {
            let mut open = reuses(prefix);
            open.pop();
            open
        });
        let conflicts: Vec<_> = conflicts.chain(scoped_conflicts).collect();

        // Every prefix ends with a comma, so its range ends at the next character, the hyphen.
        let with_prefix =
            |prefix: String| (prefix.clone(), format!("{}-", &prefix[..prefix.len() - 1]));
        let mut ranges: Vec<_> = ids.into_iter().map(|id| (id.clone(), id)).collect();
        ranges.extend(prefixes.into_iter().chain(conflicts).map(with_prefix));
        ranges.extend(match position::prefix(trimmed) {
            Some(_) if trimmed.starts_with('[') => Some((trimmed.into(), trimmed.into())),
            prefix => prefix.map(with_prefix),
        });
        ranges.sort();
        ranges.dedup();

        for uuid in uuids {
            let spellings = [uuid.hyphenated().to_string(), uuid.simple().to_string()];
            texts.extend(spellings.iter().map(|text| text.to_uppercase()).chain(spellings.clone()));
        }
        // No database holds a NUL in text.
        texts.retain(|text| !text.contains('\0'));
        texts.sort();
        texts.dedup();
        Ok(Self { id: typed.to_owned(), ranges, texts })
    }
}

fn normalised(text: &str) -> Option<String> {
    match part_of_bytes(text.as_bytes())? {
        IdPart::Text(text) => Some(text),
        IdPart::Binary(_) => None,
    }
}

/// Normalises one part of an id that was typed as a JSON array.
fn normalise(part: &mut Value) {
    match part {
        Value::Number(number) => *part = number.to_string().into(),
        // A string of 32 digits would be taken for a UUID, but came from a number.
        Value::String(text) if !text.bytes().all(|byte| byte.is_ascii_digit()) => {
            *text = normalised(text).unwrap_or_else(|| text.clone());
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::decode::claim_for_conflict;

    const UUID: &str = "6b0d549b-6f03-475a-9600-a35a099950d8";

    fn finds(typed: &str, claim: &str) -> bool {
        let ranges = IdSearch::new(typed).unwrap().ranges;
        ranges.iter().any(|(first, last)| (&**first..=&**last).contains(&claim))
    }

    #[test]
    fn typed_id_finds_its_stored_forms_and_their_conflicts() {
        let digits = "1".repeat(32);
        let scoped = format!(r#"["{UUID}",{{"topic":"orders"}}]"#);
        let binary = format!(r#"[{{"hex":"{}"}}]"#, UUID.replace('-', ""));
        for (typed, stored) in [
            (&*format!(" urn:uuid:{}\n", UUID.to_uppercase()), UUID),
            (&format!("{{{UUID}}}"), &scoped),
            (&format!(r#"[ "{}", {{"topic": "orders"}} ]"#, UUID.to_uppercase()), &scoped),
            (UUID, &binary),
            (&binary, &binary),
            (&digits, &digits),
            (" a ", " a "),
            ("7", r#"["7",{"source":"/shop"}]"#),
            (r#"["order-17", 3]"#, r#"["order-17","3"]"#),
            (r#"a"b\"#, r#"["a\"b\\","3"]"#),
            ("[7]", r#"["[7]"]"#),
            ("a\0", r#"[{"hex":"6100"}]"#),
        ] {
            assert!(finds(typed, stored), "{typed:?} misses {stored}");
            assert!(finds(typed, &claim_for_conflict(stored, -1)), "{typed:?} misses a conflict");
        }
    }

    #[test]
    fn position_finds_the_ids_that_are_made_of_it() {
        let id = "[prices/0/17,00ff00ff00ff00ff]";
        assert!(finds("prices/0/17", id) && finds(id, id) && finds("file/3", "[file/3,00]"));
        assert!(!finds("prices/0/1", id) && !finds("[prices/0/17,1]", id));
    }

    #[test]
    fn typed_id_finds_no_other() {
        for other in ["70", "7,", "7-", r#"["70",{"topic":"t"}]"#, r#"["7,"]"#, r#"["a","7"]"#] {
            assert!(!finds("7", other), "{other}");
            assert!(!finds("7", &claim_for_conflict(other, 1)), "{other}");
        }
        assert!(!finds(r#"["7",{"topic":"a"}]"#, r#"["7",{"topic":"b"}]"#));
    }
}
