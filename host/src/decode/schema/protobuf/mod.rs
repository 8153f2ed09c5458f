//! Writes a Protobuf message as JSON.
//!
//! Start with [`Protobuf::message`]. `pool.rs` reads a schema's files, and `link.rs` prepares the
//! types below from what they declare.

mod link;
mod pool;
mod wire;

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{
    Language,
    frame::Frame,
    input::{Fault, Input, OUT_OF_RANGE, from_zigzag, utf8},
    output::{Output, Written},
};
use crate::model::ValueType;
pub(super) use link::link;
use wire::{WRONG_TYPE, Wire};

/// A schema's messages and enums, which name each other by index.
pub(super) struct Protobuf {
    messages: Vec<Message>,
    /// For each enum, the name of each number as JSON.
    enums: Vec<HashMap<i32, String>>,
    /// The messages at the top of the schema's own file.
    outermost: Vec<usize>,
}

struct Message {
    fields: Vec<Field>,
    /// The index of the field with each number.
    indexes: HashMap<u32, usize>,
    has_oneof: bool,
    form: Form,
    /// The messages within it, in the order by which a record names them.
    nested: Vec<usize>,
    value_type: Arc<ValueType>,
}

/// What a message becomes in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Object,
    MapEntry,
    /// The value of its only field.
    Wrapper,
    /// The value of the one field that is set.
    Choice,
    Timestamp,
    Duration,
    Date,
    Time,
    Decimal,
}

struct Field {
    /// The name as JSON, with its colon.
    name: String,
    kind: Kind,
    label: Label,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// A producer leaves the field out when it is zero.
    Implicit,
    /// The field is left out only when it is not set.
    Optional,
    /// It is in the message's oneof of this number.
    OneOf(i32),
    Repeated,
}

#[derive(Clone, Copy)]
enum Kind {
    Double,
    Float,
    Int32,
    Int64,
    Uint32,
    Uint64,
    Sint32,
    Sint64,
    Fixed32,
    Fixed64,
    Sfixed32,
    Sfixed64,
    Bool,
    String,
    Bytes,
    Null,
    Enum(usize),
    Message(usize),
}

/// One occurrence of a field: its index in its message, and its value.
type Entry<'a> = (usize, Wire<'a>);

impl Language for Protobuf {
    fn write(&self, frame: Frame, output: &mut Output) -> Result<&Arc<ValueType>, Fault> {
        let mut body = Input(frame.body);
        let message = match frame.rest_of_header {
            Some(path) => self.message_at(&mut Input(path))?,
            None => self.message_at(&mut body)?,
        };
        self.message(message, &[(0, Wire::Bytes(body.0))], output)?;
        Ok(&message.value_type)
    }
}

impl Protobuf {
    /// Reads which of the schema's messages a record is: a count, and then an index at each level.
    /// Unlike Protobuf's own, these numbers are in zigzag form. No index means the first message.
    fn message_at(&self, path: &mut Input) -> Result<&Message, Fault> {
        let at = |among: &[usize], index: usize| {
            let found = among.get(index).map(|index| &self.messages[*index]);
            found.ok_or(Fault::Corrupt("it names a message that the schema does not have"))
        };
        let count: usize = path.zigzag_as()?;
        let mut message = at(&self.outermost, if count == 0 { 0 } else { path.zigzag_as()? })?;
        for _ in 1..count {
            message = at(&message.nested, path.zigzag_as()?)?;
        }
        Ok(message)
    }

    /// Writes a message. If it occurs several times, the `pieces` together are its value.
    fn message(&self, message: &Message, pieces: &[Entry], output: &mut Output) -> Written {
        let mut entries = SmallVec::new();
        message.split(pieces, &mut entries)?;
        match message.form {
            Form::Object | Form::MapEntry => {
                output.open(b'{')?;
                let mut rest = &entries[..];
                for (index, field) in message.fields.iter().enumerate() {
                    output.raw(&field.name);
                    self.field(field, take_field(&mut rest, index), output)?;
                    output.comma()?;
                }
                output.close(b'}');
                Ok(())
            }
            Form::Wrapper => self.field(&message.fields[0], &entries, output),
            Form::Choice => {
                let chosen = entries.first().map_or(0, |entry| entry.0);
                self.field(&message.fields[chosen], &entries, output)
            }
            form => well_known(form, &entries, output),
        }
    }

    fn field(&self, field: &Field, entries: &[Entry], output: &mut Output) -> Written {
        match (field.label, field.kind) {
            (Label::Repeated, Kind::Message(at)) if self.messages[at].form == Form::MapEntry => {
                self.map(&self.messages[at], entries, output)
            }
            (Label::Repeated, kind) => self.list(kind, entries, output),
            (Label::Optional | Label::OneOf(_), _) if entries.is_empty() => {
                output.raw("null");
                Ok(())
            }
            (_, kind) => self.value(kind, entries, output),
        }
    }

    fn list(&self, kind: Kind, entries: &[Entry], output: &mut Output) -> Written {
        output.open(b'[')?;
        for entry in entries {
            match (entry.1, kind.zero()) {
                (Wire::Bytes(packed), Wire::Varint(_) | Wire::Fixed32(_) | Wire::Fixed64(_)) => {
                    let mut input = Input(packed);
                    while !input.0.is_empty() {
                        self.scalar(kind, kind.zero().read_another(&mut input)?, output)?;
                        output.comma()?;
                    }
                }
                _ => {
                    self.value(kind, &[*entry], output)?;
                    output.comma()?;
                }
            }
        }
        output.close(b']');
        Ok(())
    }

    fn map(&self, entry_type: &Message, entries: &[Entry], output: &mut Output) -> Written {
        output.open(b'{')?;
        let (mut members, fields) = (Vec::with_capacity(entries.len()), &entry_type.fields);
        for entry in entries {
            let mut parts = SmallVec::new();
            entry_type.split(&[*entry], &mut parts)?;
            let mut value = &parts[..];
            let key = take_field(&mut value, 0).last().map_or(fields[0].kind.zero(), |it| it.1);
            members.push(output.member(
                |output| self.scalar(fields[0].kind, key, output),
                |output| self.value(fields[1].kind, value, output),
            )?);
        }
        output.close_map(members);
        Ok(())
    }

    /// Writes one value, or its type's zero. Of several scalars, the last counts.
    fn value(&self, kind: Kind, entries: &[Entry], output: &mut Output) -> Written {
        match kind {
            Kind::Message(index) => self.message(&self.messages[index], entries, output),
            _ => self.scalar(kind, entries.last().map_or(kind.zero(), |entry| entry.1), output),
        }
    }

    fn scalar(&self, kind: Kind, wire: Wire, output: &mut Output) -> Written {
        match (kind, wire) {
            (Kind::Double, Wire::Fixed64(bits)) => output.float(f64::from_bits(bits)),
            (Kind::Float, Wire::Fixed32(bits)) => output.float(f32::from_bits(bits)),
            (Kind::Int32, Wire::Varint(bits)) => output.scalar(bits as i32),
            (Kind::Uint32, Wire::Varint(bits)) => output.scalar(bits as u32),
            (Kind::Sint32 | Kind::Sint64, Wire::Varint(bits)) => output.scalar(from_zigzag(bits)),
            (Kind::Fixed32, Wire::Fixed32(bits)) => output.scalar(bits),
            (Kind::Sfixed32, Wire::Fixed32(bits)) => output.scalar(bits as i32),
            (Kind::Int64, Wire::Varint(bits)) | (Kind::Sfixed64, Wire::Fixed64(bits)) => {
                output.scalar(bits as i64);
            }
            (Kind::Uint64, Wire::Varint(bits)) | (Kind::Fixed64, Wire::Fixed64(bits)) => {
                output.scalar(bits);
            }
            (Kind::Bool, Wire::Varint(bits)) => output.scalar(bits != 0),
            (Kind::String, Wire::Bytes(bytes)) => output.scalar(utf8(bytes)?),
            (Kind::Bytes, Wire::Bytes(bytes)) => output.base64(bytes),
            (Kind::Null, Wire::Varint(_)) => output.raw("null"),
            (Kind::Enum(index), Wire::Varint(bits)) => {
                match self.enums[index].get(&(bits as i32)) {
                    Some(name) => output.raw(name),
                    None => output.scalar((bits as i32).to_string()),
                }
            }
            _ => return Err(WRONG_TYPE),
        }
        Ok(())
    }
}

impl Message {
    /// Lists the occurrences of the message's fields, in the order of the fields. A producer may write
    /// them in any order, and may add fields that the schema does not have.
    fn split<'a>(&self, pieces: &[Entry<'a>], entries: &mut SmallVec<[Entry<'a>; 16]>) -> Written {
        for (_, piece) in pieces {
            let mut input = Input(piece.bytes()?);
            while !input.0.is_empty() {
                let (number, wire) = Wire::field(&mut input)?;
                if let Some(index) = self.indexes.get(&number) {
                    entries.push((*index, wire));
                }
            }
        }
        if self.has_oneof {
            // Setting a member of a oneof clears what another member has set before.
            let mut chosen: SmallVec<[(i32, Option<usize>); 4]> = SmallVec::new();
            entries.reverse();
            entries.retain(|&mut (index, _)| {
                let Label::OneOf(oneof) = self.fields[index].label else { return true };
                let Some((_, member)) = chosen.iter_mut().find(|it| it.0 == oneof) else {
                    chosen.push((oneof, Some(index)));
                    return true;
                };
                member.take_if(|member| *member != index);
                member.is_some()
            });
            entries.reverse();
        }
        entries.sort_by_key(|entry| entry.0);
        Ok(())
    }
}

impl Kind {
    /// The type's zero, as it would be encoded.
    fn zero(self) -> Wire<'static> {
        match self {
            Self::Double | Self::Fixed64 | Self::Sfixed64 => Wire::Fixed64(0),
            Self::Float | Self::Fixed32 | Self::Sfixed32 => Wire::Fixed32(0),
            Self::String | Self::Bytes | Self::Message(_) => Wire::Bytes(&[]),
            _ => Wire::Varint(0),
        }
    }
}

/// Takes the entries of the field with this index from the front of a sorted list.
fn take_field<'a, 'b>(entries: &mut &'a [Entry<'b>], index: usize) -> &'a [Entry<'b>] {
    let own;
    (own, *entries) = entries.split_at(entries.iter().take_while(|it| it.0 == index).count());
    own
}

/// Writes a time or a decimal, from the fields of its built-in declaration.
fn well_known(form: Form, entries: &[Entry], output: &mut Output) -> Written {
    let last = |index| entries.iter().rfind(|entry| entry.0 == index).map(|entry| entry.1);
    let long = |index| last(index).map_or(Ok(0), Wire::integer);
    let int = |index| long(index).map(|number| i64::from(number as i32));
    match form {
        Form::Timestamp => output.timestamp((long(0)?, int(1)?), true),
        Form::Duration => output.duration(0, 0, (long(0)?, int(1)?)),
        Form::Date => output.date([int(0)?, int(1)?, int(2)?]),
        Form::Time => match (int(0)?, int(1)?, int(2)?) {
            (hours, minutes @ 0..60, seconds @ 0..60) => {
                output.time((hours * 3_600 + minutes * 60 + seconds, int(3)?))
            }
            _ => Err(OUT_OF_RANGE),
        },
        _ => output.decimal(last(0).map_or(Ok(&[][..]), Wire::bytes)?, int(2)?),
    }
}
