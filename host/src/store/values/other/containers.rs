//! Checks the text of ranges, multiranges, composites and arrays.
//!
//! Each is taken apart and written anew from its checked parts, so no quoting or escape can bring
//! the database a part that was not checked.

use super::{
    super::{Converted, Input, Rounding, push_element},
    Syntax,
};
use crate::model::{Message, message};

pub(super) fn range(text: &str, bound: &Syntax, rounding: Rounding) -> Converted<'static> {
    let mut copier = Copier::new(text, "a range. Write it as [LOWER,UPPER)", rounding);
    copier.range(bound)?;
    copier.finish()
}

pub(super) fn multirange(text: &str, bound: &Syntax, rounding: Rounding) -> Converted<'static> {
    let mut copier = Copier::new(text, "a multirange. Write it as {[A,B),[C,D)}", rounding);
    copier.expect(&['{'])?;
    if !copier.take(&['}']) {
        copier.range(bound)?;
        while copier.take(&[',']) {
            copier.range(bound)?;
        }
        copier.expect(&['}'])?;
    }
    copier.finish()
}

pub(super) fn composite(text: &str, fields: &[Syntax], rounding: Rounding) -> Converted<'static> {
    let wanted = format!("a composite of {} fields. Write it as (FIRST,SECOND)", fields.len());
    let mut copier = Copier::new(text, &wanted, rounding);
    copier.expect(&['('])?;
    for (number, field) in (1..).zip(fields) {
        if number > 1 {
            copier.expect(&[','])?;
        }
        let text = copier.field(&[',', ')'])?;
        copier.push(text, field).map_err(|why| message!("field {number}: {}", why))?;
    }
    copier.expect(&[')'])?;
    copier.finish()
}

/// Checks an array's elements, and leaves its shape for the database to check.
pub(super) fn array(
    text: &str,
    element: &Syntax,
    delimiter: char,
    rounding: Rounding,
) -> Converted<'static> {
    let mut copier = Copier::new(text, "an array. Write it as {FIRST,SECOND}", rounding);
    // Its bounds may come first, as in `[0:1]={1,2}`.
    let of_bounds = ['[', ']', ':', '=', '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9'];
    while copier.take(&of_bounds) {}
    copier.expect(&['{'])?;
    while !copier.rest.trim_ascii_start().is_empty() {
        if !copier.take(&['{', '}', delimiter]) {
            match copier.element(delimiter)? {
                None => copier.copy.push_str("NULL"),
                text => copier.push(text, element)?,
            }
        }
    }
    copier.finish()
}

/// Returns the elements of an array that has one dimension.
pub fn flat_elements(text: &str, delimiter: char) -> Result<Vec<Option<String>>, Message> {
    let mut copier = Copier::new(text, "an array of one dimension", Rounding::Refused);
    let mut elements = Vec::new();
    copier.expect(&['{'])?;
    while !copier.take(&['}']) {
        if !elements.is_empty() {
            copier.expect(&[delimiter])?;
        }
        copier.rest = copier.rest.trim_ascii_start();
        elements.push(copier.element(delimiter)?);
    }
    copier.finish().map(|_| elements)
}

/// A parser that reads a text from its start, and writes the copy that the database gets.
struct Copier<'a> {
    text: &'a str,
    rest: &'a str,
    copy: String,
    /// What the text should be, for the error.
    wanted: &'a str,
    rounding: Rounding,
}

impl<'a> Copier<'a> {
    fn new(text: &'a str, wanted: &'a str, rounding: Rounding) -> Self {
        Self { text, rest: text, copy: String::new(), wanted, rounding }
    }

    fn finish(self) -> Converted<'static> {
        if self.rest.trim_ascii_start().is_empty() {
            Ok(self.copy.into())
        } else {
            Err(self.malformed())
        }
    }

    fn malformed(&self) -> Message {
        Input::Text(self.text).is_not(self.wanted)
    }

    /// Skips spaces, then copies the next character if it is one of these.
    fn take(&mut self, characters: &[char]) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let Some(rest) = self.rest.strip_prefix(characters) else { return false };
        self.copy.extend(self.rest.chars().next());
        self.rest = rest;
        true
    }

    fn expect(&mut self, characters: &[char]) -> Result<(), Message> {
        if self.take(characters) { Ok(()) } else { Err(self.malformed()) }
    }

    fn next(&mut self) -> Result<char, Message> {
        let next = self.rest.chars().next().ok_or_else(|| self.malformed())?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn push(&mut self, part: Option<String>, syntax: &Syntax) -> Result<(), Message> {
        if let Some(part) = part {
            push_element(&mut self.copy, Some(&syntax.respell(&part, self.rounding)?));
        }
        Ok(())
    }

    fn range(&mut self, bound: &Syntax) -> Result<(), Message> {
        const EMPTY: &str = "empty";
        if let Some((word, rest)) = self.rest.trim_ascii_start().split_at_checked(EMPTY.len())
            && word.eq_ignore_ascii_case(EMPTY)
        {
            self.copy.push_str(EMPTY);
            self.rest = rest;
            return Ok(());
        }
        for (opening, name) in [(&['[', '('][..], "lower"), (&[','], "upper")] {
            self.expect(opening)?;
            let text = self.field(&[',', ')', ']'])?;
            self.push(text, bound).map_err(|why| message!("{name} bound: {}", why))?;
        }
        self.expect(&[')', ']'])
    }

    /// Reads a range's bound or a composite's field, up to one of `ends` outside quotes. Returns
    /// `None` if it is left out. Spaces count, and `""` within quotes is one quote.
    fn field(&mut self, ends: &[char]) -> Result<Option<String>, Message> {
        if self.rest.starts_with(ends) {
            return Ok(None);
        }
        let (mut field, mut in_quotes) = (String::new(), false);
        while in_quotes || !self.rest.starts_with(ends) {
            match self.next()? {
                '\\' => field.push(self.next()?),
                '"' if in_quotes && self.rest.starts_with('"') => field.push(self.next()?),
                '"' => in_quotes = !in_quotes,
                other => field.push(other),
            }
        }
        Ok(Some(field))
    }

    /// Reads an array's element, or `None` for null. Trailing spaces count if quoted or escaped.
    fn element(&mut self, delimiter: char) -> Result<Option<String>, Message> {
        let in_quotes = self.rest.starts_with('"');
        let ends: &[char] = if in_quotes { &['"'] } else { &[delimiter, '}'] };
        let (mut element, mut escaped_to) = (String::new(), 0);
        self.rest = &self.rest[usize::from(in_quotes)..];
        while !self.rest.starts_with(ends) {
            match self.next()? {
                '\\' => {
                    element.push(self.next()?);
                    escaped_to = element.len();
                }
                '"' | '{' if !in_quotes => return Err(self.malformed()),
                other => element.push(other),
            }
        }
        if in_quotes {
            self.next()?;
            return Ok(Some(element));
        }
        element.truncate(element.trim_ascii_end().len().max(escaped_to));
        Ok((escaped_to > 0 || !element.eq_ignore_ascii_case("null")).then_some(element))
    }
}
