//! Reads a schema's files into a descriptor pool, which resolves the names of their types.
//!
//! A pool refuses what protoc would, but registries take more. Above all they do not serve the files
//! that declare options, such as `confluent/meta.proto`. Each file is therefore cut down to what
//! reading a record needs, and sees all the files before it, whatever it imports.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashSet;
use prost_reflect::{
    DescriptorPool, MessageDescriptor,
    prost::Message,
    prost_types::{
        DescriptorProto, EnumDescriptorProto, EnumOptions, FileDescriptorProto, MessageOptions,
        field_descriptor_proto::Type,
    },
};
use protox::file::File;

use crate::decode::schema::{Definition, check_name};

/// The most messages, fields and enum values in a schema and its references together.
const MAX_DECLARATIONS: usize = 100_000;
/// The files that serializers take for granted, besides those of `google.protobuf`.
const BUILT_IN: [&str; 2] = [
    include_str!("google_type.proto"),
    "syntax = 'proto3'; package confluent.type;
     message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
];

/// The files that have been read. Of two declarations with one name the first counts, so a built-in
/// type always has its own fields.
#[derive(Clone, Default)]
pub(super) struct Pool {
    descriptors: DescriptorPool,
    /// The entries that the parser has made up for `map<…>`. A record's indexes do not count them.
    implied: HashSet<String>,
    declarations: usize,
}

impl Pool {
    /// Returns the pool of a schema, and the outermost messages of its own file.
    pub fn of(definition: &Definition) -> Result<(Self, Vec<MessageDescriptor>)> {
        static BASE: LazyLock<Pool> = LazyLock::new(|| {
            let mut pool = Pool { descriptors: DescriptorPool::global(), ..Pool::default() };
            BUILT_IN.iter().for_each(|file| drop(pool.add(file).expect("it is a sound file")));
            pool
        });
        let mut pool = BASE.clone();
        for (name, file) in &definition.references {
            if pool.descriptors.get_file_by_name(name).is_none() {
                pool.add(file).with_context(|| format!("in its reference `{name}`"))?;
            }
        }
        let outermost = pool.add(&definition.text)?;
        Ok((pool, outermost))
    }

    /// The messages within one, in the order by which a record names them.
    pub fn nested(&self, message: &MessageDescriptor) -> Vec<MessageDescriptor> {
        message.child_messages().filter(|it| !self.implied.contains(it.full_name())).collect()
    }

    /// Adds a file that is either compiled or text, as registries differ in which they serve.
    /// Returns its outermost messages.
    fn add(&mut self, file: &str) -> Result<Vec<MessageDescriptor>> {
        let compiled = BASE64_STANDARD.decode(file).ok();
        let mut file = match &compiled {
            Some(bytes) => FileDescriptorProto::decode(&bytes[..])?,
            // Only the debug form of the error has the line and the column.
            None => File::from_source("line", file).map_err(|error| anyhow!("{error:?}"))?.into(),
        };
        let is_proto3 = match file.syntax() {
            "proto3" => true,
            "proto2" | "" => false,
            _ => bail!("it uses an edition, and semel reads proto2 and proto3"),
        };
        let package = file.package().to_owned();
        check_name(&package)?;
        let names = file.message_type.iter().map(|message| within(&package, message.name()));
        let outermost: Vec<_> = names.collect();
        let known = &self.descriptors;
        file.message_type
            .retain(|it| known.get_message_by_name(&within(&package, it.name())).is_none());
        file.enum_type.retain(|it| known.get_enum_by_name(&within(&package, it.name())).is_none());

        let mut cutter = Cutter { pool: self, is_proto3, is_text: compiled.is_none() };
        cutter.enums(&mut file.enum_type)?;
        cutter.messages(&mut file.message_type, &package)?;
        // Without a syntax, the pool lets fields differ only in their case or their underscores.
        let file = FileDescriptorProto {
            name: Some(self.descriptors.files().len().to_string()),
            dependency: self.descriptors.files().map(|file| file.name().into()).collect(),
            package: file.package,
            message_type: file.message_type,
            enum_type: file.enum_type,
            ..FileDescriptorProto::default()
        };
        self.descriptors.add_file_descriptor_proto(file)?;
        let found = outermost.iter().map(|name| self.descriptors.get_message_by_name(name));
        found.collect::<Option<_>>().context("a message has a faulty name")
    }

    fn count(&mut self, declarations: usize) -> Result<()> {
        self.declarations += declarations;
        ensure!(
            self.declarations <= MAX_DECLARATIONS,
            "it is over the limit of {MAX_DECLARATIONS} declarations"
        );
        Ok(())
    }
}

/// Cuts the declarations of one file down, and checks their limits.
struct Cutter<'a> {
    pool: &'a mut Pool,
    is_proto3: bool,
    is_text: bool,
}

impl Cutter<'_> {
    /// Both parsers have limited how deep this can go.
    fn messages(&mut self, messages: &mut [DescriptorProto], scope: &str) -> Result<()> {
        for message in messages {
            let name = within(scope, message.name());
            check_name(&name)?;
            ensure!(!name.starts_with('.'), "a name begins with a dot");
            self.pool.count(1 + message.field.len() + message.oneof_decl.len())?;
            let options = message.options.take().unwrap_or_default();
            let is_spelt_out = options.uninterpreted_option.iter().any(|option| {
                option.name.iter().map(|it| &it.name_part).eq(["map_entry"])
                    && option.identifier_value() == "true"
            });
            if options.map_entry() && self.is_text {
                self.pool.implied.insert(name.clone());
            }
            let map_entry = Some(options.map_entry() || is_spelt_out);
            message.options = Some(MessageOptions { map_entry, ..MessageOptions::default() });
            (message.extension, message.extension_range, message.reserved_range) =
                Default::default();
            message.oneof_decl.iter_mut().for_each(|oneof| oneof.options = None);
            for field in &mut message.field {
                ensure!(field.r#type() != Type::Group, "it has a group, which semel does not read");
                (field.options, field.default_value, field.extendee) = (None, None, None);
                field.json_name = field.name.clone();
                // The file loses its syntax, so this mark is what tells of a field of proto2.
                field.proto3_optional = Some(field.proto3_optional() || !self.is_proto3);
            }
            self.enums(&mut message.enum_type)?;
            self.messages(&mut message.nested_type, &name)?;
        }
        Ok(())
    }

    fn enums(&mut self, enums: &mut [EnumDescriptorProto]) -> Result<()> {
        for it in enums {
            self.pool.count(1 + it.value.len())?;
            it.options = Some(EnumOptions { allow_alias: Some(true), ..EnumOptions::default() });
            it.reserved_range.clear();
            it.value.iter_mut().for_each(|value| value.options = None);
        }
        Ok(())
    }
}

fn within(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}
