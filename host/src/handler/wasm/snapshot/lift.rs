//! Reads values out of the guest's memory, laid out by the component model's canonical ABI.

use wasmtime::{Result, bail, ensure, error::Context as _};

use crate::{
    handler::write_builder::WriteBuilder,
    model::{Action, Comparison, Condition, Contract, Fallback, Purpose, Rule, Value},
};

/// The most that one call may pass. Lists can overlap, so the memory's size is no limit on that.
const MAX_BYTES: usize = 1 << 20;

/// Where a list or a string starts, and how many items it has.
pub type Span = (u32, u32);

pub const EMPTY: Span = (0, 0);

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

fn rule(case: u8) -> Result<Rule> {
    use Rule::*;
    let cases = [Set, Greatest, Least, First, Merge, Union];
    cases.get(usize::from(case)).copied().context("no such rule")
}

fn comparison(case: u8) -> Result<Comparison> {
    use Comparison::*;
    let cases = [Equals, NotEquals, LessThan, AtMost, GreaterThan, AtLeast, OneOf, NoneOf];
    cases.get(usize::from(case)).copied().context("no such comparison")
}

impl<'a> Lifter<'a> {
    pub fn new(memory: &'a [u8]) -> Self {
        Self { memory, bytes_left: MAX_BYTES }
    }

    pub fn text(&mut self, span: Span) -> Result<&'a str> {
        Ok(str::from_utf8(self.bytes(span)?)?)
    }

    /// Reads a write's arguments.
    pub fn write(
        &mut self,
        contract: Contract,
        table: Span,
        action: Action,
        [key, values, initial]: [Span; 3],
        conditions: Span,
    ) -> Result<WriteBuilder<'a>> {
        let (key, initial) = (self.list::<24>(key)?, self.list::<24>(initial)?);
        // An assignment is a field, and then its rule.
        let (plain, assignments) = match contract {
            Contract::V0_1 => (self.list::<24>(values)?, &[][..]),
            Contract::V0_2 => (&[][..], self.list::<32>(values)?),
        };
        let conditions = self.list::<40>(conditions)?;
        let parts = key.len() + values.1 as usize + initial.len() + conditions.len();
        let mut builder = WriteBuilder::new(contract, self.bytes(table)?, action, parts);
        let mut add = |field: &[u8], purpose| -> Result<()> {
            builder.values.push(self.value(&field[8..])?);
            builder.end_part(self.bytes(span_in(field))?, purpose);
            Ok(())
        };
        key.iter().try_for_each(|field| add(field, Purpose::Key))?;
        plain.iter().try_for_each(|field| add(field, Purpose::Value(Rule::Set)))?;
        assignments.iter().try_for_each(|field| add(field, Purpose::Value(rule(field[24])?)))?;
        initial.iter().try_for_each(|field| add(field, Purpose::Initial))?;
        for condition in conditions {
            let (test, payload) = (comparison(condition[8])?, &condition[16..32]);
            let operands = match test.takes_list() {
                true => self.list::<16>(span_in(payload))?,
                false => payload.as_chunks().0,
            };
            for operand in operands {
                builder.values.push(self.value(operand)?);
            }
            let (operands, otherwise) = (operands.len() as u32, fallback(condition[32].into())?);
            let purpose = Purpose::Condition(Condition { test, operands, otherwise });
            builder.end_part(self.bytes(span_in(condition))?, purpose);
        }
        Ok(builder)
    }

    fn value(&mut self, variant: &[u8]) -> Result<Value> {
        let payload = &variant[8..];
        Ok(match variant[0] {
            0 => Value::Null,
            1 => Value::Boolean(payload[0] != 0),
            2 => Value::Integer(word_in(payload) as i64),
            3 => Value::Float(f64::from_bits(word_in(payload))),
            4 => Value::Text(self.text(span_in(payload))?.into()),
            5 => Value::Bytes(self.bytes(span_in(payload))?.into()),
            6 => Value::Json(self.text(span_in(payload))?.into()),
            7 => Value::Time(word_in(payload) as i64),
            _ => bail!("no such value"),
        })
    }

    pub fn bytes(&mut self, span: Span) -> Result<&'a [u8]> {
        self.take(span, 1, 1)
    }

    fn list<const ITEM_SIZE: usize>(&mut self, span: Span) -> Result<&'a [[u8; ITEM_SIZE]]> {
        Ok(self.take(span, 8, ITEM_SIZE)?.as_chunks().0)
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
