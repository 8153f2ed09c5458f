//! Prepares a Protobuf schema: reads its files, and replaces the names of types by what they name.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashMap;

use super::{
    Field, Form, Kind, Message, Protobuf, SCALARS,
    declarations::{Declarations, DeclaredField, DeclaredMessage, Label, within},
    descriptor, text,
};
use crate::{
    decode::schema::{
        Definition,
        output::{MAX_DEPTH, quoted},
        typed::Typed,
    },
    model::ValueType,
};

const BUILT_IN: &str = include_str!("built_in.proto");

struct Linker<'a> {
    declarations: &'a Declarations,
    /// What each full name stands for. The first declaration counts, so a built-in one always does.
    names: HashMap<&'a str, Kind>,
    /// The type of each message that has been visited.
    types: HashMap<usize, Typed>,
}

pub(in crate::decode::schema) fn link(definition: &Definition) -> Result<Protobuf> {
    let mut declarations = Declarations::default();
    text::read(BUILT_IN, &mut declarations)?;
    for (name, file) in &definition.references {
        read(file, &mut declarations).with_context(|| format!("in its reference `{name}`"))?;
    }
    let outermost = read(&definition.text, &mut declarations)?;

    let Declarations { messages, enums } = &declarations;
    let message_names = messages.iter().enumerate().map(|(at, it)| (&*it.name, Kind::Message(at)));
    let enum_names = enums.iter().enumerate().map(|(at, it)| (&*it.0, Kind::Enum(at)));
    let mut names: HashMap<_, _> = message_names.chain(enum_names).rev().collect();
    names.insert("google.protobuf.NullValue", Kind::Null);
    let mut linker = Linker { declarations: &declarations, names, types: HashMap::default() };
    let symbols = |values: &[(i32, String)]| {
        // Of several names for one number, the first counts.
        values.iter().rev().map(|(number, name)| (*number, quoted(name))).collect()
    };
    Ok(Protobuf {
        messages: (0..messages.len()).map(|index| linker.message(index)).collect(),
        enums: enums.iter().map(|(_, values)| symbols(values)).collect(),
        outermost,
    })
}

/// Reads a file that is either text or compiled. Registries differ in which they serve.
fn read(file: &str, declarations: &mut Declarations) -> Result<Vec<usize>> {
    match BASE64_STANDARD.decode(file) {
        Ok(compiled) => descriptor::read(&compiled, declarations),
        Err(_) => text::read(file, declarations),
    }
}

impl<'a> Linker<'a> {
    fn message(&mut self, index: usize) -> Message {
        let declared = self.declared(index);
        let field = |field: &DeclaredField| Field {
            name: quoted(&field.name) + ":",
            number: field.number,
            kind: self.kind(field, declared),
            label: field.label,
        };
        let fields: Vec<_> = declared.fields.iter().map(field).collect();
        Message {
            indexes: fields.iter().enumerate().map(|(index, it)| (it.number, index)).collect(),
            has_oneof: fields.iter().any(|field| matches!(field.label, Label::OneOf(_))),
            fields,
            form: form(declared),
            nested: self.declarations.messages[index].nested.clone(),
            value_type: self.message_type(index, 0).value_type,
        }
    }

    /// The declaration that counts for the message at this index. A form relies on the built-in fields.
    fn declared(&self, index: usize) -> &'a DeclaredMessage {
        let messages = &self.declarations.messages;
        match self.names.get(&*messages[index].name) {
            Some(Kind::Message(first)) => &messages[*first],
            _ => &messages[index],
        }
    }

    /// Finds a field's type in its message, and then in each scope around that.
    fn kind(&self, field: &DeclaredField, message: &DeclaredMessage) -> Kind {
        if let Some(scalar) = SCALARS.iter().find(|scalar| scalar.0 == field.type_name) {
            return scalar.2;
        }
        let (name, mut scope) = match field.type_name.strip_prefix('.') {
            Some(full_name) => (full_name, ""),
            None => (&*field.type_name, &*message.name),
        };
        loop {
            match self.names.get(&*within(scope, name)) {
                Some(kind) => return *kind,
                None if scope.is_empty() => return Kind::Undeclared(field.number),
                None => scope = scope.rsplit_once('.').map_or("", |(outer, _)| outer),
            }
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
        let message = self.declared(index);
        let mut type_of = |field: &DeclaredField| self.field_type(field, message, depth);
        let typed = match form(message) {
            Form::Object => Typed::record(
                message.fields.iter().map(|it| (it.name.clone(), type_of(it))).collect(),
            ),
            Form::Wrapper => type_of(&message.fields[0]),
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

    fn field_type(
        &mut self,
        field: &DeclaredField,
        message: &DeclaredMessage,
        depth: usize,
    ) -> Typed {
        let item: Typed = match self.kind(field, message) {
            Kind::Message(index) if form(self.declared(index)) == Form::MapEntry => {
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
            Kind::Null | Kind::Undeclared(_) => Typed::json(),
        };
        if field.label == Label::Repeated { item.array() } else { item }
    }
}

fn form(message: &DeclaredMessage) -> Form {
    match message.name.rsplit_once('.').unwrap_or_default() {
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
        _ if message.is_map_entry && message.fields.len() == 2 => Form::MapEntry,
        _ => Form::Object,
    }
}
