//! Reads values out of the guest's memory, laid out by the component model's canonical ABI.

use wasmtime::{Result, bail, ensure, error::Context as _};

use crate::model::{Comparison, Condition, Fallback, Field, OnConflict, Value};

/// The most that one call may pass. Lists can share their items, and so exceed any memory.
const MAX_BYTES: usize = 1 << 20;

/// Where a list or a string starts, and how many items it has.
pub type Span = (u32, u32);

/// Reads the arguments of one call.
pub struct Lifter<'a> {
    memory: &'a [u8],
    bytes_left: usize,
}

/// Whether the `result<_, string>` at this address is `ok`.
pub fn is_ok(memory: &[u8], at: u32) -> Result<bool> {
    Ok(Lifter::new(memory).take((at, 1), 4, 12)?[0] == 0)
}

pub fn fallback(case: u32) -> Result<Fallback> {
    use Fallback::*;
    let cases = [Ignore, SkipEvent, RetryEvent, RejectEvent];
    cases.get(case as usize).copied().context("no such fallback")
}

impl<'a> Lifter<'a> {
    pub fn new(memory: &'a [u8]) -> Self {
        Self { memory, bytes_left: MAX_BYTES }
    }

    pub fn text(&mut self, span: Span) -> Result<&'a str> {
        Ok(str::from_utf8(self.take(span, 1, 1)?)?)
    }

    pub fn fields(&mut self, span: Span) -> Result<Vec<Field>> {
        self.list(span, 24, |this, field| {
            let column = this.text(span_in(field))?.into();
            Ok(Field { column, value: this.value(&field[8..])? })
        })
    }

    pub fn conditions(&mut self, span: Span) -> Result<Vec<Condition>> {
        self.list(span, 40, |this, condition| {
            Ok(Condition {
                column: this.text(span_in(condition))?.into(),
                comparison: this.comparison(&condition[8..])?,
                otherwise: fallback(condition[32].into())?,
            })
        })
    }

    /// This variant comes as arguments, of which `keep` uses the first.
    pub fn on_conflict(&mut self, case: u32, payload: Span) -> Result<OnConflict> {
        Ok(match case {
            0 => OnConflict::Overwrite,
            1 => OnConflict::OverwriteIf(self.conditions(payload)?),
            2 => OnConflict::Keep(fallback(payload.0)?),
            _ => bail!("no such on-conflict"),
        })
    }

    fn value(&mut self, variant: &[u8]) -> Result<Value> {
        let payload = &variant[8..];
        Ok(match variant[0] {
            0 => Value::Null,
            1 => Value::Boolean(payload[0] != 0),
            2 => Value::Integer(word_in(payload) as i64),
            3 => Value::Float(f64::from_bits(word_in(payload))),
            4 => Value::Text(self.text(span_in(payload))?.into()),
            5 => Value::Bytes(self.take(span_in(payload), 1, 1)?.into()),
            6 => Value::Json(self.text(span_in(payload))?.into()),
            7 => Value::Time(word_in(payload) as i64),
            _ => bail!("no such value"),
        })
    }

    fn comparison(&mut self, variant: &[u8]) -> Result<Comparison> {
        let payload = &variant[8..];
        Ok(match variant[0] {
            0 => Comparison::Equals(self.value(payload)?),
            1 => Comparison::NotEquals(self.value(payload)?),
            2 => Comparison::LessThan(self.value(payload)?),
            3 => Comparison::AtMost(self.value(payload)?),
            4 => Comparison::GreaterThan(self.value(payload)?),
            5 => Comparison::AtLeast(self.value(payload)?),
            6 => Comparison::OneOf(self.list(span_in(payload), 16, Self::value)?),
            7 => Comparison::NoneOf(self.list(span_in(payload), 16, Self::value)?),
            _ => bail!("no such comparison"),
        })
    }

    fn list<T>(
        &mut self,
        span: Span,
        item_size: usize,
        lift: impl Fn(&mut Self, &[u8]) -> Result<T>,
    ) -> Result<Vec<T>> {
        let items = self.take(span, 8, item_size)?.chunks_exact(item_size);
        let mut list = Vec::with_capacity(items.len());
        for item in items {
            list.push(lift(self, item)?);
        }
        Ok(list)
    }

    fn take(&mut self, (start, count): Span, align: u32, item_size: usize) -> Result<&'a [u8]> {
        let size = (count as usize).saturating_mul(item_size);
        self.bytes_left = self.bytes_left.checked_sub(size).context("too much data")?;
        ensure!(start.is_multiple_of(align), "a wrong address");
        let rest = self.memory.get(start as usize..);
        rest.and_then(|rest| rest.get(..size)).context("a wrong address")
    }
}

fn word_in(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("the item has room for it"))
}

fn span_in(bytes: &[u8]) -> Span {
    let word = word_in(bytes);
    (word as u32, (word >> 32) as u32)
}
