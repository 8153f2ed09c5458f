//! Reads the declarations of a compiled file, which is itself a message: a `FileDescriptorProto`.

use anyhow::{Context, Result, bail, ensure};

use super::{
    SCALARS,
    declarations::{
        Declarations, DeclaredField, DeclaredMessage, Label, NO_EDITIONS, NO_GROUPS, within,
    },
    wire::Wire,
};
use crate::decode::schema::{
    input::{Input, utf8},
    output::MAX_DEPTH,
};

/// The numbers of the fields that are read, and of their values, in Protobuf's `descriptor.proto`.
const NAME: u32 = 1;
const FILE_PACKAGE: u32 = 2;
const FILE_MESSAGES: u32 = 4;
const FILE_ENUMS: u32 = 5;
const FILE_SYNTAX: u32 = 12;
const MESSAGE_FIELDS: u32 = 2;
const MESSAGE_NESTED: u32 = 3;
const MESSAGE_ENUMS: u32 = 4;
const MESSAGE_OPTIONS: u32 = 7;
const OPTION_MAP_ENTRY: u32 = 7;
const FIELD_NUMBER: u32 = 3;
const FIELD_LABEL: u32 = 4;
const FIELD_TYPE: u32 = 5;
const FIELD_TYPE_NAME: u32 = 6;
const FIELD_ONEOF: u32 = 9;
const FIELD_IS_OPTIONAL: u32 = 17;
const ENUM_VALUES: u32 = 2;
const VALUE_NUMBER: u32 = 2;
const LABEL_REPEATED: i64 = 3;
const TYPE_GROUP: i64 = 10;

/// The fields of one descriptor, with their numbers.
struct Descriptor<'a>(Vec<(u32, Wire<'a>)>);

struct Reader<'a> {
    declarations: &'a mut Declarations,
    /// The label of a field that states none.
    usual: Label,
}

/// Adds the file's declarations, and returns the indexes of its outermost messages.
pub(super) fn read(bytes: &[u8], declarations: &mut Declarations) -> Result<Vec<usize>> {
    let file = Descriptor::of(bytes)?;
    let usual = match file.text(FILE_SYNTAX)? {
        "proto3" => Label::Implicit,
        "proto2" | "" => Label::Optional,
        _ => bail!(NO_EDITIONS),
    };
    let (mut reader, package) = (Reader { declarations, usual }, file.text(FILE_PACKAGE)?);
    reader.enums(file.all(FILE_ENUMS)?, package)?;
    file.all(FILE_MESSAGES)?.iter().map(|message| reader.message(message, package, 0)).collect()
}

impl Reader<'_> {
    fn message(&mut self, descriptor: &Descriptor, scope: &str, depth: usize) -> Result<usize> {
        ensure!(depth < MAX_DEPTH, "its messages are nested deeper than the limit of {MAX_DEPTH}");
        let name = within(scope, descriptor.text(NAME)?);
        let mut message = DeclaredMessage { name, ..DeclaredMessage::default() };
        self.enums(descriptor.all(MESSAGE_ENUMS)?, &message.name)?;
        for field in descriptor.all(MESSAGE_FIELDS)? {
            message.fields.push(self.field(&field)?);
        }
        for nested in descriptor.all(MESSAGE_NESTED)? {
            message.nested.push(self.message(&nested, &message.name, depth + 1)?);
        }
        for options in descriptor.all(MESSAGE_OPTIONS)? {
            message.is_map_entry |= options.integer(OPTION_MAP_ENTRY) == Some(1);
        }
        Ok(self.declarations.add(message))
    }

    fn field(&self, field: &Descriptor) -> Result<DeclaredField> {
        let code = field.integer(FIELD_TYPE);
        ensure!(code != Some(TYPE_GROUP), NO_GROUPS);
        let type_name = match SCALARS.iter().find(|scalar| Some(scalar.1) == code) {
            Some(scalar) => scalar.0,
            None => field.text(FIELD_TYPE_NAME)?,
        };
        let label = match field.integer(FIELD_ONEOF) {
            _ if field.integer(FIELD_LABEL) == Some(LABEL_REPEATED) => Label::Repeated,
            _ if field.integer(FIELD_IS_OPTIONAL) == Some(1) => Label::Optional,
            Some(oneof) => Label::OneOf(oneof as usize),
            None => self.usual,
        };
        let number = field.integer(FIELD_NUMBER).context("a field has no number")? as u32;
        Ok(DeclaredField {
            name: field.text(NAME)?.into(),
            number,
            type_name: type_name.into(),
            label,
        })
    }

    fn enums(&mut self, descriptors: Vec<Descriptor>, scope: &str) -> Result<()> {
        for descriptor in descriptors {
            let mut values = Vec::new();
            for value in descriptor.all(ENUM_VALUES)? {
                let number = value.integer(VALUE_NUMBER).unwrap_or_default() as i32;
                values.push((number, value.text(NAME)?.into()));
            }
            self.declarations.enums.push((within(scope, descriptor.text(NAME)?), values));
        }
        Ok(())
    }
}

impl<'a> Descriptor<'a> {
    fn of(bytes: &'a [u8]) -> Result<Self> {
        let (mut input, mut fields) = (Input(bytes), Vec::new());
        while !input.0.is_empty() {
            fields.push(Wire::field(&mut input)?);
        }
        Ok(Self(fields))
    }

    fn all(&self, number: u32) -> Result<Vec<Self>> {
        let fields = self.0.iter().filter(|field| field.0 == number);
        fields.map(|field| Self::of(field.1.bytes()?)).collect()
    }

    fn last(&self, number: u32) -> Option<Wire<'a>> {
        self.0.iter().rfind(|field| field.0 == number).map(|field| field.1)
    }

    fn text(&self, number: u32) -> Result<&'a str> {
        Ok(self.last(number).map_or(Ok(""), |wire| utf8(wire.bytes()?))?)
    }

    fn integer(&self, number: u32) -> Option<i64> {
        self.last(number)?.integer().ok()
    }
}
