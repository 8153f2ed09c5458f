//! Reads the numbers and runs of bytes that Avro and Protobuf are made of.

/// Why some bytes cannot be turned into JSON.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    /// How they differ from what the schema says.
    Corrupt(&'static str),
    TooDeep,
    TooLarge,
}

const ENDS_EARLY: Fault = Fault::Corrupt("it ends too early");
pub(super) const OUT_OF_RANGE: Fault = Fault::Corrupt("a number is out of range");

/// The bytes that are still to be read.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    #[inline]
    pub fn take(&mut self, length: impl TryInto<usize>) -> Result<&'a [u8], Fault> {
        let length = length.try_into().map_err(|_| OUT_OF_RANGE)?;
        self.0.split_off(..length).ok_or(ENDS_EARLY)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (first, rest) = self.0.split_first_chunk().ok_or(ENDS_EARLY)?;
        self.0 = rest;
        Ok(*first)
    }

    /// Reads a number of seven bits in each byte, the lowest first.
    #[inline]
    pub fn varint(&mut self) -> Result<u64, Fault> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let [byte] = self.array()?;
            if shift == 63 && byte > 1 {
                return Err(OUT_OF_RANGE);
            }
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
    }

    #[inline]
    pub fn zigzag(&mut self) -> Result<i64, Fault> {
        self.varint().map(from_zigzag)
    }

    /// Reads a zigzag number that must fit `T`.
    #[inline]
    pub fn zigzag_as<T: TryFrom<i64>>(&mut self) -> Result<T, Fault> {
        self.zigzag()?.try_into().map_err(|_| OUT_OF_RANGE)
    }
}

/// Decodes a number that has its sign in the lowest bit.
pub(super) fn from_zigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| Fault::Corrupt("some text is not UTF-8"))
}
