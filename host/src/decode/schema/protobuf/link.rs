//! Prepares a Protobuf schema for reading records, from the descriptors of its messages.

use anyhow::Result;
use foldhash::HashMap;
use prost_reflect::{Cardinality, EnumDescriptor, FieldDescriptor, MessageDescriptor};

use super::{Field, Form, Kind, Label, Message, Protobuf, pool::Pool};
use crate::{
    decode::schema::{
        Definition,
        output::{MAX_DEPTH, quoted},
        typed::Typed,
    },
    model::ValueType,
};

/// Numbers the messages and enums that a record can hold, as it comes upon them.
#[derive(Default)]
struct Linker {
    messages: Vec<MessageDescriptor>,
    enums: Vec<HashMap<i32, String>>,
    /// The index of each full name among the messages or the enums.
    indexes: HashMap<String, usize>,
    /// The type of each message that has been visited.
    types: HashMap<usize, Typed>,
}

pub(in crate::decode::schema) fn link(definition: &Definition) -> Result<Protobuf> {
    let (pool, outermost) = Pool::of(definition)?;
    let mut linker = Linker::default();
    let outermost = outermost.iter().map(|message| linker.index(message)).collect();
    let mut messages = Vec::new();
    while let Some(message) = linker.messages.get(messages.len()).cloned() {
        let field = |field: FieldDescriptor| Field {
            name: quoted(field.name()) + ":",
            kind: linker.kind(&field),
            label: label(&field),
        };
        let own: Vec<_> = fields(&message).map(field).collect();
        messages.push(Message {
            indexes: fields(&message).enumerate().map(|(index, it)| (it.number(), index)).collect(),
            has_oneof: own.iter().any(|field| matches!(field.label, Label::OneOf(_))),
            fields: own,
            form: form(&message),
            nested: pool.nested(&message).iter().map(|nested| linker.index(nested)).collect(),
            value_type: linker.message_type(messages.len(), 0).value_type,
        });
    }
    Ok(Protobuf { messages, enums: linker.enums, outermost })
}

impl Linker {
    fn index(&mut self, message: &MessageDescriptor) -> usize {
        *self.indexes.entry(message.full_name().into()).or_insert_with(|| {
            self.messages.push(message.clone());
            self.messages.len() - 1
        })
    }

    fn enum_index(&mut self, declared: &EnumDescriptor) -> usize {
        *self.indexes.entry(declared.full_name().into()).or_insert_with(|| {
            // Of several names for one number, the first counts.
            let values = declared.enum_descriptor_proto().value.iter().rev();
            self.enums.push(values.map(|value| (value.number(), quoted(value.name()))).collect());
            self.enums.len() - 1
        })
    }

    fn kind(&mut self, field: &FieldDescriptor) -> Kind {
        use prost_reflect::Kind as Declared;
        match field.kind() {
            Declared::Double => Kind::Double,
            Declared::Float => Kind::Float,
            Declared::Int32 => Kind::Int32,
            Declared::Int64 => Kind::Int64,
            Declared::Uint32 => Kind::Uint32,
            Declared::Uint64 => Kind::Uint64,
            Declared::Sint32 => Kind::Sint32,
            Declared::Sint64 => Kind::Sint64,
            Declared::Fixed32 => Kind::Fixed32,
            Declared::Fixed64 => Kind::Fixed64,
            Declared::Sfixed32 => Kind::Sfixed32,
            Declared::Sfixed64 => Kind::Sfixed64,
            Declared::Bool => Kind::Bool,
            Declared::String => Kind::String,
            Declared::Bytes => Kind::Bytes,
            Declared::Enum(it) if it.full_name() == "google.protobuf.NullValue" => Kind::Null,
            Declared::Enum(it) => Kind::Enum(self.enum_index(&it)),
            Declared::Message(it) => Kind::Message(self.index(&it)),
        }
    }

    fn message_type(&mut self, index: usize, depth: usize) -> Typed {
        if let Some(known) = self.types.get(&index) {
            return known.clone();
        }
        if depth > MAX_DEPTH {
            return Typed::json();
        }
        // This is what a message sees of itself.
        self.types.insert(index, Typed::json());
        let message = &self.messages[index].clone();
        let mut type_of = |field: &FieldDescriptor| self.field_type(field, depth);
        let typed = match form(message) {
            Form::Object => {
                Typed::record(fields(message).map(|it| (it.name().into(), type_of(&it))).collect())
            }
            Form::Wrapper => type_of(&message.get_field(1).expect("it is built in")),
            Form::MapEntry | Form::Choice => Typed::json(),
            Form::Timestamp => ValueType::Timestamp { zoned: true }.into(),
            Form::Duration => ValueType::Interval.into(),
            Form::Date => ValueType::Date.into(),
            Form::Time => ValueType::Time { zoned: false }.into(),
            Form::Decimal => ValueType::Decimal { limits: None }.into(),
        };
        self.types.insert(index, typed.clone());
        typed
    }

    fn field_type(&mut self, field: &FieldDescriptor, depth: usize) -> Typed {
        let item: Typed = match self.kind(field) {
            Kind::Message(index) if form(&self.messages[index]) == Form::MapEntry => {
                return Typed::json();
            }
            Kind::Message(index) => self.message_type(index, depth + 1),
            Kind::Double => ValueType::Float { bits: 64 }.into(),
            Kind::Float => ValueType::Float { bits: 32 }.into(),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => ValueType::Integer { bits: 32 }.into(),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
                ValueType::Integer { bits: 64 }.into()
            }
            Kind::Uint64 | Kind::Fixed64 => ValueType::Decimal { limits: Some((20, 0)) }.into(),
            Kind::Bool => ValueType::Boolean.into(),
            Kind::String | Kind::Enum(_) => ValueType::Text.into(),
            Kind::Bytes => ValueType::Bytes.into(),
            Kind::Null => Typed::json(),
        };
        if label(field) == Label::Repeated { item.array() } else { item }
    }
}

/// The fields in the order of their declarations, where the pool has that of their numbers.
fn fields(message: &MessageDescriptor) -> impl Iterator<Item = FieldDescriptor> {
    let declared = message.descriptor_proto().field.iter();
    declared.filter_map(|field| message.get_field_by_name(field.name()))
}

fn label(field: &FieldDescriptor) -> Label {
    let declared = field.field_descriptor_proto();
    match declared.oneof_index {
        _ if field.cardinality() == Cardinality::Repeated => Label::Repeated,
        Some(oneof) if field.containing_oneof().is_some_and(|it| it.fields().len() > 1) => {
            Label::OneOf(oneof)
        }
        None if !declared.proto3_optional() && field.kind().as_message().is_none() => {
            Label::Implicit
        }
        _ => Label::Optional,
    }
}

fn form(message: &MessageDescriptor) -> Form {
    match message.full_name().rsplit_once('.').unwrap_or_default() {
        ("google.protobuf", "Timestamp") => Form::Timestamp,
        ("google.protobuf", "Duration") => Form::Duration,
        ("google.protobuf", "Value") => Form::Choice,
        (
            "google.protobuf",
            "BoolValue" | "BytesValue" | "DoubleValue" | "FloatValue" | "Int32Value" | "Int64Value"
            | "StringValue" | "UInt32Value" | "UInt64Value" | "ListValue" | "Struct",
        ) => Form::Wrapper,
        ("google.type", "Date") => Form::Date,
        ("google.type", "TimeOfDay") => Form::Time,
        ("confluent.type", "Decimal") => Form::Decimal,
        _ if message.is_map_entry() && fields(message).map(|it| it.number()).eq([1, 2]) => {
            Form::MapEntry
        }
        _ => Form::Object,
    }
}
