//! The id that is made of a record's position, such as `[prices/0/17,5f0c6a1d9e3b7a42]`.
//!
//! A log that is recreated or cut gives its positions to other records, so the id ends with a hash
//! of the record and of which log held it. Ids are stored for good, so the form can never change.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{Cursor, Record};

/// Makes the record's id. It is the same for every delivery of the record, and for no other record.
pub(super) fn id(record: &Record) -> String {
    let (position, log) = (&record.position, record.log_hash.unwrap_or_default() as u64);
    if !position.has_partition() {
        // A file's records get another timestamp in each replay.
        let hash = record.hash_contents(xxh3_64_with_seed(position.topic.as_bytes(), log));
        return format!("[file/{},{hash:016x}]", position.cursor);
    }
    let hash = record.hash_contents(xxh3_64_with_seed(&record.timestamp.to_le_bytes(), log));
    let mut id = String::with_capacity(position.topic.len() + 40);
    id.push('[');
    position.write_to(&mut id).expect("a string takes any text");
    id.push(',');
    let digit = |index: u64| b"0123456789abcdef"[(hash >> (4 * index)) as usize & 15] as char;
    id.extend((0..16).rev().map(digit));
    id.push(']');
    id
}

/// Returns how the ids at a position begin, if the text is a position or one of those ids.
pub(super) fn prefix(typed: &str) -> Option<String> {
    let whole = typed.strip_prefix('[').and_then(|rest| rest.split_once(','));
    let position = whole.map_or(typed, |(position, _)| position);
    let (name, cursor) = position.rsplit_once('/')?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte);
    let is_in_stream = cursor.parse::<Cursor>().ok()?.entry_id().is_some();
    (is_in_stream || name.bytes().all(is_plain)).then(|| format!("[{position},"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::{
        decode::tests::{decode, record, settings},
        model::Position,
        settings::TopicSettings,
    };

    fn at(partition: i32, cursor: i64) -> Record {
        let position =
            Position { topic: "orders".into(), partition, cursor: Cursor::from_raw(cursor) };
        Record { position, log_hash: Some(1), ..record(&[], "4") }
    }

    #[test]
    fn stored_form_never_changes() {
        assert_eq!(
            [id(&at(2, 7)), id(&at(-1, 7))],
            ["[orders/2/7,f119d99f36ffb176]", "[file/7,4f24340f9d4c2539]"]
        );
    }

    #[test]
    fn any_difference_that_the_source_can_tell_makes_another_id() {
        let records = [
            at(2, 7),
            at(2, 8),
            at(3, 7),
            Record { log_hash: Some(2), ..at(2, 7) },
            Record { timestamp: 1, ..at(2, 7) },
            Record { value: None, ..at(2, 7) },
            Record { key: None, ..at(2, 7) },
            at(-1, 7),
            Record { log_hash: Some(2), ..at(-1, 7) },
        ];
        assert_eq!(records.iter().map(id).collect::<BTreeSet<_>>().len(), records.len());
        assert_eq!(id(&Record { timestamp: 1, ..at(-1, 7) }), id(&at(-1, 7)));
    }

    #[test]
    fn no_producer_can_state_such_an_id() {
        let own = id(&at(2, 7));
        assert_ne!(decode(&record(&[("event_id", &own)], ""), &settings("")).unwrap().id, own);
    }

    #[test]
    fn mirror_takes_the_id_of_the_format_or_else_the_position() {
        let mirrored = |toml| TopicSettings { is_mirrored: true, ..settings(toml) };
        let body = r#"{"event_id": 1, "event_type": {}, "event_time": "soon"}"#;
        let row = record(&[("event_id", "2")], body);
        let event = decode(&row, &mirrored("")).unwrap();
        assert_eq!((event.id, event.kind, event.occurred_at), (id(&row), None, row.timestamp));
        assert_eq!(decode(&row, &mirrored("id = 'body:/event_id'")).unwrap().id, "1");

        let headers =
            [("event_id", "2"), ("ce_specversion", "1.0"), ("ce_id", "3"), ("ce_source", "s")];
        let cloud = record(&headers, body);
        assert_eq!(decode(&cloud, &mirrored("")).unwrap().id, r#"["3",{"source":"s"}]"#);
        assert_eq!(decode(&cloud, &mirrored("id = 'position'")).unwrap().id, id(&cloud));
    }

    #[test]
    fn position_is_an_id_only_alone() {
        for toml in ["id = ['position', 'key']", "kind = 'position'"] {
            assert!(toml::from_str::<TopicSettings>(toml).is_err(), "{toml}");
        }
    }
}
