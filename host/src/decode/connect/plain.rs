//! Rewrites a JSON value by its type, so that no named type is left in it.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::logical::Logical;
use crate::{
    decode::json::{MAX_MIB, Object},
    model::{Message, ValueType, message},
};

/// The name that `schema.rs` gives a map. Its raw type is a record of one key and one value.
pub(super) const MAP: &str = "<map>";

/// Makes the values of one type plain.
pub struct Rewriter {
    /// The type of the result.
    pub value_type: Arc<ValueType>,
    shape: Shape,
    /// Whether nothing within the value changes, so that its text is copied.
    is_copied: bool,
}

enum Shape {
    Other,
    Logical(Logical),
    Array(Arc<Rewriter>),
    /// The key's and the value's.
    Map(Arc<Rewriter>, Arc<Rewriter>),
    Record(Vec<(String, Arc<Rewriter>)>),
}

impl Rewriter {
    pub(super) fn of(raw: &Arc<ValueType>) -> Arc<Self> {
        Self::visit(raw, &mut HashMap::default())
    }

    /// The rewriter for JSON without a schema, which stays as it is.
    pub fn unknown() -> &'static Self {
        static UNKNOWN: LazyLock<Arc<Rewriter>> =
            LazyLock::new(|| Rewriter::of(&ValueType::Json.into()));
        &UNKNOWN
    }

    /// Makes a type's rewriter. It visits each type once, however often a schema refers to it.
    fn visit(raw: &Arc<ValueType>, seen: &mut HashMap<*const ValueType, Arc<Self>>) -> Arc<Self> {
        if let Some(rewriter) = seen.get(&Arc::as_ptr(raw)) {
            return rewriter.clone();
        }
        let new = |value_type: ValueType, shape, is_copied| {
            Arc::new(Self { value_type: value_type.into(), shape, is_copied })
        };
        let rewriter = match &**raw {
            ValueType::Named { name, raw: entry, .. }
                if name == MAP
                    && let (Some(key), Some(value)) =
                        (entry.field("key"), entry.field("value")) =>
            {
                let (key, value) = (Self::visit(key, seen), Self::visit(value, seen));
                let is_copied = key.is_copied && value.is_copied;
                new(ValueType::Json, Shape::Map(key, value), is_copied)
            }
            ValueType::Named { name, parameters, raw } => match Logical::named(name, parameters) {
                Some((value_type, Some(logical))) => {
                    new(value_type, Shape::Logical(logical), false)
                }
                Some((value_type, None)) => new(value_type, Shape::Other, true),
                None => Self::visit(raw, seen),
            },
            ValueType::Array(item) => {
                let item = Self::visit(item, seen);
                let is_copied = item.is_copied;
                new(ValueType::Array(item.value_type.clone()), Shape::Array(item), is_copied)
            }
            ValueType::Record(fields) => {
                let fields =
                    fields.iter().map(|(name, raw)| (name.clone(), Self::visit(raw, seen)));
                let fields: Vec<_> = fields.collect();
                let types = fields.iter().map(|(name, it)| (name.clone(), it.value_type.clone()));
                let is_copied = fields.iter().all(|(_, field)| field.is_copied);
                new(ValueType::Record(types.collect()), Shape::Record(fields), is_copied)
            }
            other => new(other.clone(), Shape::Other, true),
        };
        seen.insert(Arc::as_ptr(raw), rewriter.clone());
        rewriter
    }

    /// Returns the rewriter for a field of a record.
    pub fn field(&self, name: &str) -> Option<&Self> {
        self.field_at(0, name)
    }

    /// Like [`Self::field`], and quick if the field is at this index.
    fn field_at(&self, index: usize, name: &str) -> Option<&Self> {
        let Shape::Record(fields) = &self.shape else { return None };
        let found = fields.get(index).into_iter().chain(fields).find(|field| field.0 == name);
        found.map(|field| &*field.1)
    }

    /// Returns the plain JSON of a value.
    pub fn rewrite(&self, json: &str) -> Result<Vec<u8>, Message> {
        let mut out = Vec::with_capacity(json.len());
        self.write(json, "payload", &mut out).map(|()| out)
    }

    /// Returns the plain JSON of a record that has these members.
    pub fn rewrite_members<'a>(
        &self,
        members: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Vec<u8>, Message> {
        let mut out = Vec::with_capacity(256);
        self.write_members(members, &mut out).map(|()| out)
    }

    /// `field` is the name under which the value stands, for a message.
    fn write(&self, json: &str, field: &str, out: &mut Vec<u8>) -> Result<(), Message> {
        let fits = match &self.shape {
            Shape::Logical(logical) if json != "null" => logical.write(json, out).is_some(),
            _ if self.is_copied || json == "null" => {
                out.extend(json.as_bytes());
                true
            }
            // A map whose keys are not text is an array of pairs.
            Shape::Map(key, value) if json.starts_with('[') => {
                write_items(json, out, |_, pair, out| {
                    let half = |index| if index == 0 { key } else { value };
                    let fits =
                        write_items(pair, out, |at, json, out| half(at).write(json, field, out))?;
                    if fits { Ok(()) } else { Err(mismatch(field, pair)) }
                })?
            }
            Shape::Array(item) => {
                write_items(json, out, |_, json, out| item.write(json, field, out))?
            }
            _ => match Object::parse(json.as_bytes()) {
                Some(object) => self.write_members(object.members(), out).map(|()| true)?,
                None => false,
            },
        };
        // A few bytes of a decimal can stand for thousands of digits.
        if out.len() > MAX_MIB << 20 {
            return Err(message!(
                "The record takes more than {MAX_MIB} MiB as plain JSON. Have the connector leave out \
                 its largest fields."
            ));
        }
        if fits { Ok(()) } else { Err(mismatch(field, json)) }
    }

    fn write_members<'a>(
        &self,
        members: impl Iterator<Item = (&'a str, &'a str)>,
        out: &mut Vec<u8>,
    ) -> Result<(), Message> {
        out.push(b'{');
        for (index, (name, json)) in members.enumerate() {
            out.extend((index > 0).then_some(b','));
            serde_json::to_writer(&mut *out, name).expect("a name can be written to memory");
            out.push(b':');
            let rewriter = match &self.shape {
                Shape::Map(_, value) => value,
                _ => self.field_at(index, name).unwrap_or(Self::unknown()),
            };
            rewriter.write(json, name, out)?;
        }
        out.push(b'}');
        Ok(())
    }
}

/// Writes an array, and each item with `write`. Returns false if the JSON is no array.
fn write_items(
    json: &str,
    out: &mut Vec<u8>,
    write: impl Fn(usize, &str, &mut Vec<u8>) -> Result<(), Message>,
) -> Result<bool, Message> {
    let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) else { return Ok(false) };
    out.push(b'[');
    for (index, item) in items.iter().enumerate() {
        out.extend((index > 0).then_some(b','));
        write(index, item.get(), out)?;
    }
    out.push(b']');
    Ok(true)
}

fn mismatch(field: &str, json: &str) -> Message {
    message!(
        "The field {} holds {}, which is no value of the type that its schema gives, or is too \
         large. Look for a transform in the connector that changes the value and not its schema.",
        Message::name(field),
        Message::quoted(json)
    )
}
