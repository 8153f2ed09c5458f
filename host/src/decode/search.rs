//! From an id as a person types it to the claims that it may be stored under.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use uuid::Uuid;

use super::id::{Part, part_of_bytes, spell};

/// Above the longest claim, which is a conflict's.
const MAX_BYTES: usize = 4 << 10;

pub struct IdSearch {
    /// As it was typed.
    pub id: String,
    /// The first and last claim of each range of the guard's key that holds a match.
    pub ranges: Vec<(String, String)>,
    /// How its producer may have written the id, without any scope.
    pub texts: Vec<String>,
}

impl IdSearch {
    /// Finds the id itself, the ids whose first part it is, and the conflicts that reuse either.
    pub fn new(typed: &str) -> Result<Self> {
        ensure!(!typed.trim().is_empty(), "the id is empty. Give it as its producer sent it");
        ensure!(
            typed.len() <= MAX_BYTES,
            "no id has more than {MAX_BYTES} bytes, and this has {}",
            typed.len()
        );
        let (mut ids, mut texts) = (Vec::new(), Vec::new());
        // Spaces may be part of an id, or have been pasted along with it.
        for text in [typed, typed.trim()] {
            if let Ok(Value::Array(mut parts)) = serde_json::from_str(text) {
                parts.iter_mut().for_each(normalise);
                texts.extend(parts.first().and_then(Value::as_str).map(String::from));
                ids.push(Value::Array(parts).to_string());
            }
            // Text that is not normalised is how a JSON number of 32 digits is stored.
            texts.push(text.to_owned());
            texts.extend(normalised(text));
        }
        let uuids: Vec<Uuid> = texts.iter().filter_map(|text| text.parse().ok()).collect();

        let mut starts = Vec::new();
        let whole = [typed, typed.trim()].into_iter().flat_map(|text| {
            let as_typed = (!text.contains(char::is_control)).then(|| Part::Text(text.into()));
            as_typed.into_iter().chain(part_of_bytes(text.as_bytes()))
        });
        let binary = normalised(typed.trim()).and_then(|text| text.parse::<Uuid>().ok());
        for part in whole.chain(binary.map(|uuid| Part::Binary(uuid.into()))) {
            starts.push(format!("[{},", part.to_json()));
            ids.push(spell(vec![part], None, None));
        }
        let reuses = |id: &str| format!("[{{\"reuses\":{}", json!(id));
        let conflicts = ids.iter().map(|id| reuses(id) + ",");
        let scoped_conflicts = starts.iter().map(|start| {
            let mut open = reuses(start);
            open.pop();
            open
        });
        let conflicts: Vec<_> = conflicts.chain(scoped_conflicts).collect();

        // Every start ends with a comma, and the hyphen is the next character.
        let starting = |start: String| (start.clone(), format!("{}-", &start[..start.len() - 1]));
        let mut ranges: Vec<_> = ids.into_iter().map(|id| (id.clone(), id)).collect();
        ranges.extend(starts.into_iter().chain(conflicts).map(starting));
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
        Part::Text(text) => Some(text),
        Part::Binary(_) => None,
    }
}

/// One part of a stored form that someone has typed by hand.
fn normalise(part: &mut Value) {
    match part {
        Value::Number(number) => *part = number.to_string().into(),
        // 32 digits can be stored only as they are.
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
    fn typed_id_finds_no_other() {
        for other in ["70", "7,", "7-", r#"["70",{"topic":"t"}]"#, r#"["7,"]"#, r#"["a","7"]"#] {
            assert!(!finds("7", other), "{other}");
            assert!(!finds("7", &claim_for_conflict(other, 1)), "{other}");
        }
        assert!(!finds(r#"["7",{"topic":"a"}]"#, r#"["7",{"topic":"b"}]"#));
    }
}
