//! Splits a Protobuf message into its fields.

use crate::decode::schema::input::{Fault, Input, OUT_OF_RANGE};

pub(super) const WRONG_TYPE: Fault = Fault::Corrupt("a field has another type");

/// A field's value, as far as it can be read without its type.
#[derive(Clone, Copy)]
pub(super) enum Wire<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32(u32),
    Bytes(&'a [u8]),
}

impl<'a> Wire<'a> {
    /// Reads the next field's number and value.
    #[inline]
    pub fn field(input: &mut Input<'a>) -> Result<(u32, Self), Fault> {
        let tag = u32::try_from(input.varint()?).ok().filter(|tag| *tag >= 8);
        let tag = tag.ok_or(OUT_OF_RANGE)?;
        let like = match tag & 7 {
            0 => Self::Varint(0),
            1 => Self::Fixed64(0),
            2 => Self::Bytes(&[]),
            5 => Self::Fixed32(0),
            _ => return Err(WRONG_TYPE),
        };
        Ok((tag >> 3, like.read_another(input)?))
    }

    /// Reads a value that is encoded as this one is.
    #[inline]
    pub fn read_another(self, input: &mut Input<'a>) -> Result<Self, Fault> {
        Ok(match self {
            Self::Varint(_) => Self::Varint(input.varint()?),
            Self::Fixed64(_) => Self::Fixed64(u64::from_le_bytes(input.array()?)),
            Self::Fixed32(_) => Self::Fixed32(u32::from_le_bytes(input.array()?)),
            Self::Bytes(_) => {
                let length = input.varint()?;
                Self::Bytes(input.take(length)?)
            }
        })
    }

    pub fn bytes(self) -> Result<&'a [u8], Fault> {
        if let Self::Bytes(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }

    pub fn integer(self) -> Result<i64, Fault> {
        if let Self::Varint(number) = self { Ok(number as i64) } else { Err(WRONG_TYPE) }
    }
}
