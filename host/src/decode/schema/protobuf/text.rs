//! Reads the declarations of a `.proto` file. The registry has checked the file, so this passes over
//! all that has no bearing on a record's fields, such as services and most options.

use anyhow::{Context, Result, bail, ensure};

use super::declarations::{
    Declarations, DeclaredField, DeclaredMessage, Label, NO_EDITIONS, NO_GROUPS, within,
};
use crate::decode::schema::output::MAX_DEPTH;

struct Parser<'a> {
    /// The text from the next token on.
    rest: &'a str,
    declarations: &'a mut Declarations,
    /// The label of a field that states none.
    usual: Label,
}

/// Adds the file's declarations, and returns the indexes of its outermost messages.
pub(super) fn read(text: &str, declarations: &mut Declarations) -> Result<Vec<usize>> {
    let rest = skip_space(text.trim_start_matches('\u{feff}'));
    let mut parser = Parser { rest, declarations, usual: Label::Optional };
    parser.file().with_context(|| {
        let read = text[..text.len() - parser.rest.len()].trim_end();
        format!("in line {}", read.lines().count())
    })
}

impl<'a> Parser<'a> {
    fn file(&mut self) -> Result<Vec<usize>> {
        let (mut package, mut messages) = (String::new(), Vec::new());
        while !self.rest.is_empty() {
            match self.next()? {
                "syntax" => {
                    self.expect("=")?;
                    if self.next()?.contains("proto3") {
                        self.usual = Label::Implicit;
                    }
                }
                "edition" => bail!(NO_EDITIONS),
                "package" => package = self.name()?,
                "message" => messages.push(self.message(&package, 0)?),
                "enum" => self.enumeration(&package)?,
                "import" | "option" | "service" | "extend" => self.skip_statement()?,
                ";" => {}
                other => bail!("`{other}` begins no declaration"),
            }
        }
        Ok(messages)
    }

    fn message(&mut self, scope: &str, depth: usize) -> Result<usize> {
        ensure!(depth < MAX_DEPTH, "its messages are nested deeper than the limit of {MAX_DEPTH}");
        let name = within(scope, &self.name()?);
        let mut message = DeclaredMessage { name, ..DeclaredMessage::default() };
        self.expect("{")?;
        while !self.accept("}") {
            if self.accept("message") {
                message.nested.push(self.message(&message.name, depth + 1)?);
            } else if self.accept("enum") {
                self.enumeration(&message.name)?;
            } else if self.accept("oneof") {
                self.oneof(&mut message.fields)?;
            } else if self.accept("option") {
                // A registry that prints a compiled file may spell a map out.
                message.is_map_entry |= ["map_entry", "=", "true"].iter().all(|it| self.accept(it));
                self.skip_statement()?;
            } else if matches!(self.peek(), "reserved" | "extensions" | "extend" | ";") {
                self.skip_statement()?;
            } else {
                message.fields.push(self.labelled_field(&message.name)?);
            }
        }
        Ok(self.declarations.add(message))
    }

    fn oneof(&mut self, fields: &mut Vec<DeclaredField>) -> Result<()> {
        let label = Label::OneOf(fields.len());
        self.name()?;
        self.expect("{")?;
        while self.has_member()? {
            let type_name = self.name()?;
            fields.push(self.field(type_name, label)?);
        }
        Ok(())
    }

    fn enumeration(&mut self, scope: &str) -> Result<()> {
        let (name, mut values) = (within(scope, &self.name()?), Vec::new());
        self.expect("{")?;
        while self.has_member()? {
            let name = self.name()?;
            values.push((self.assigned_number()?, name));
        }
        self.declarations.enums.push((name, values));
        Ok(())
    }

    /// Goes on to the next member of a oneof or an enum, or past its end.
    fn has_member(&mut self) -> Result<bool> {
        while matches!(self.peek(), "option" | "reserved" | ";") {
            self.skip_statement()?;
        }
        Ok(!self.accept("}"))
    }

    fn labelled_field(&mut self, scope: &str) -> Result<DeclaredField> {
        let label = if self.accept("repeated") {
            Label::Repeated
        } else if self.accept("optional") || self.accept("required") {
            Label::Optional
        } else {
            self.usual
        };
        let type_name = self.name()?;
        if type_name != "map" || !self.accept("<") {
            return self.field(type_name, label);
        }
        // A map is a list of entries, each with a key and a value.
        let mut fields = Vec::new();
        for (name, number, end) in [("key", 1, ","), ("value", 2, ">")] {
            let (name, type_name) = (name.into(), self.name()?);
            fields.push(DeclaredField { name, number, type_name, label });
            self.expect(end)?;
        }
        let field = self.field(String::new(), Label::Repeated)?;
        let type_name = format!("entry of {}", field.name);
        let name = within(scope, &type_name);
        self.declarations.add(DeclaredMessage { name, fields, nested: vec![], is_map_entry: true });
        Ok(DeclaredField { type_name, ..field })
    }

    /// Reads what follows a field's type.
    fn field(&mut self, type_name: String, label: Label) -> Result<DeclaredField> {
        ensure!(type_name != "group", NO_GROUPS);
        Ok(DeclaredField { name: self.name()?, number: self.assigned_number()?, type_name, label })
    }

    /// Reads an equals sign and a number, and passes over the options after them.
    fn assigned_number<T: TryFrom<i64>>(&mut self) -> Result<T> {
        self.expect("=")?;
        let sign = if self.accept("-") { -1 } else { 1 };
        let token = self.next()?;
        let number = match token.strip_prefix("0x").or(token.strip_prefix("0X")) {
            Some(digits) => i64::from_str_radix(digits, 16),
            None => i64::from_str_radix(token, if token.starts_with('0') { 8 } else { 10 }),
        };
        let number = number.ok().and_then(|number| T::try_from(number * sign).ok());
        let number = number.with_context(|| format!("`{token}` is no number in range"))?;
        self.skip_statement()?;
        Ok(number)
    }

    /// Reads a name, which may have spaces around its dots.
    fn name(&mut self) -> Result<String> {
        let mut name = self.next()?.to_owned();
        ensure!(name.starts_with(is_in_word), "`{name}` is no name");
        while name.ends_with('.') || self.rest.starts_with('.') {
            name.push_str(self.next()?);
        }
        Ok(name)
    }

    /// Goes past the next semicolon or block that is not within brackets.
    fn skip_statement(&mut self) -> Result<()> {
        let mut open = 0_usize;
        loop {
            let token = self.next()?;
            match token {
                "{" | "[" => open += 1,
                "}" | "]" => open = open.checked_sub(1).context("a semicolon is missing")?,
                _ => {}
            }
            if open == 0 && matches!(token, ";" | "}") {
                return Ok(());
            }
        }
    }

    fn expect(&mut self, wanted: &str) -> Result<()> {
        let found = self.next()?;
        ensure!(found == wanted, "`{found}` stands in place of `{wanted}`");
        Ok(())
    }

    fn accept(&mut self, wanted: &str) -> bool {
        self.peek() == wanted && self.next().is_ok()
    }

    fn next(&mut self) -> Result<&'a str> {
        ensure!(!self.rest.is_empty(), "it ends too early");
        let token = self.peek();
        self.rest = skip_space(&self.rest[token.len()..]);
        Ok(token)
    }

    /// The next token: a word or a number, a string with its quotes, or one other character.
    fn peek(&self) -> &'a str {
        let mut characters = self.rest.char_indices();
        let end = match characters.next() {
            None => None,
            Some((_, quote @ ('"' | '\''))) => {
                let mut is_escaped = false;
                let closing = characters.find(|&(_, it)| {
                    let closes = it == quote && !is_escaped;
                    is_escaped = it == '\\' && !is_escaped;
                    closes
                });
                closing.map(|(index, _)| index + 1)
            }
            Some((_, first)) if is_in_word(first) => self.rest.find(|it| !is_in_word(it)),
            Some((_, other)) => Some(other.len_utf8()),
        };
        &self.rest[..end.unwrap_or(self.rest.len())]
    }
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.')
}

/// Returns the text after any white space and comments.
fn skip_space(mut text: &str) -> &str {
    loop {
        text = text.trim_start();
        let end = match text.get(..2) {
            Some("//") => "\n",
            Some("/*") => "*/",
            _ => return text,
        };
        text = text[2..].split_once(end).map_or("", |(_, rest)| rest);
    }
}
