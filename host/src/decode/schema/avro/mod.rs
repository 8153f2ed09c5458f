//! Writes Avro's binary encoding as JSON. Start with [`Avro::value`]. `parse.rs` prepares the schema.

mod parse;

use std::sync::Arc;

use uuid::Uuid;

use super::{
    Language,
    frame::Frame,
    input::{Fault, Input, OUT_OF_RANGE, utf8},
    output::{Output, Written},
};
use crate::{
    decode::spelling::{date_after_1970, seconds},
    model::ValueType,
};
pub(super) use parse::parse;

/// A schema as a list of nodes, which name each other by index so that a type can hold itself.
pub(super) struct Avro {
    nodes: Vec<Node>,
    root: usize,
    value_type: Arc<ValueType>,
}

/// How one type is read. A `size` is that of a fixed type, whose values do not state their length.
enum Node {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    String,
    Bytes {
        size: Option<usize>,
    },
    Decimal {
        size: Option<usize>,
        scale: i16,
    },
    /// A decimal whose scale is in each value.
    BigDecimal,
    BinaryUuid,
    Date,
    Time {
        per_second: i64,
    },
    Timestamp {
        per_second: i64,
        zoned: bool,
    },
    Duration,
    /// The symbols, as JSON.
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    /// Each field's name as JSON with its colon, and its type.
    Record(Vec<(String, usize)>),
}

impl Language for Avro {
    fn write(&self, frame: Frame, output: &mut Output) -> Result<&Arc<ValueType>, Fault> {
        if let Node::Bytes { size: None } = self.nodes[self.root] {
            // Confluent's serializers leave out the length when the whole schema is `bytes`.
            output.base64(frame.body);
            return Ok(&self.value_type);
        }
        let mut input = Input(frame.body);
        self.value(self.root, &mut input, output)?;
        match input.0 {
            [] => Ok(&self.value_type),
            _ => Err(Fault::Corrupt("bytes are left over at its end")),
        }
    }
}

impl Avro {
    fn value(&self, node: usize, input: &mut Input, output: &mut Output) -> Written {
        match &self.nodes[node] {
            Node::Record(fields) => {
                output.open(b'{')?;
                for (label, field) in fields {
                    output.raw(label);
                    self.value(*field, input, output)?;
                    output.comma()?;
                }
                output.close(b'}');
            }
            Node::Array(item) => {
                output.open(b'[')?;
                for_each_item(input, |input| {
                    self.value(*item, input, output)?;
                    output.comma()
                })?;
                output.close(b']');
            }
            Node::Map(value) => {
                output.open(b'{')?;
                let mut members = Vec::new();
                for_each_item(input, |input| {
                    let mut name = Input(input.0);
                    bytes(input, None)?;
                    members.push(output.member(
                        |output| leaf(&Node::String, &mut name, output),
                        |output| self.value(*value, input, output),
                    )?);
                    Ok(())
                })?;
                output.close_map(members);
            }
            Node::Union(choices) => self.value(*choose(choices, input)?, input, output)?,
            other => leaf(other, input, output)?,
        }
        Ok(())
    }
}

/// Writes a value that holds no others.
fn leaf(node: &Node, input: &mut Input, output: &mut Output) -> Written {
    match *node {
        Node::Null => output.raw("null"),
        Node::Boolean => match input.array()? {
            [byte @ (0 | 1)] => output.scalar(byte == 1),
            _ => return Err(OUT_OF_RANGE),
        },
        Node::Int => output.scalar(input.zigzag_as::<i32>()?),
        Node::Long => output.scalar(input.zigzag()?),
        Node::Float => output.float(f32::from_le_bytes(input.array()?)),
        Node::Double => output.float(f64::from_le_bytes(input.array()?)),
        Node::String => output.scalar(utf8(bytes(input, None)?)?),
        Node::Bytes { size } => output.base64(bytes(input, size)?),
        Node::Decimal { size, scale } => output.decimal(bytes(input, size)?, scale)?,
        Node::BigDecimal => {
            let mut parts = Input(bytes(input, None)?);
            output.decimal(bytes(&mut parts, None)?, parts.zigzag()?)?;
        }
        Node::BinaryUuid => {
            let uuid = Uuid::from_bytes(input.array()?);
            output.scalar(uuid.as_hyphenated().encode_lower(&mut [0; 36]));
        }
        Node::Date => output.date(date_after_1970(input.zigzag_as::<i32>()?.into()))?,
        Node::Time { per_second } => output.time(seconds(input.zigzag()?, per_second))?,
        Node::Timestamp { per_second, zoned } => {
            output.timestamp(seconds(input.zigzag()?, per_second), zoned)?;
        }
        Node::Duration => {
            let mut next = || input.array().map(u32::from_le_bytes);
            output.duration(next()?, next()?, seconds(next()?.into(), 1_000))?;
        }
        Node::Enum(ref symbols) => output.raw(choose(symbols, input)?.as_str()),
        Node::Array(_) | Node::Map(_) | Node::Union(_) | Node::Record(_) => {
            unreachable!("`Avro::value` writes these")
        }
    }
    Ok(())
}

fn bytes<'a>(input: &mut Input<'a>, size: Option<usize>) -> Result<&'a [u8], Fault> {
    let length = size.map_or_else(|| input.zigzag_as::<usize>(), Ok)?;
    input.take(length)
}

fn choose<'a, T>(choices: &'a [T], input: &mut Input) -> Result<&'a T, Fault> {
    let index: usize = input.zigzag_as()?;
    choices.get(index).ok_or(Fault::Corrupt("a union or an enum has no such choice"))
}

/// Reads the blocks of an array or a map. A negative count is followed by the block's size.
fn for_each_item(input: &mut Input, mut read: impl FnMut(&mut Input) -> Written) -> Written {
    loop {
        let count = input.zigzag()?;
        match count {
            0 => return Ok(()),
            ..0 => _ = input.zigzag()?,
            _ => {}
        }
        (0..count.unsigned_abs()).try_for_each(|_| read(input))?;
    }
}
