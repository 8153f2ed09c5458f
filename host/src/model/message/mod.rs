//! Error messages that keep track of which parts come from a record. The web page has no login, so
//! it shows a message without those parts.

pub mod guess;

use std::fmt::Display;

use super::excerpt;

/// The most of a message that the page shows.
const MAX_PUBLIC_BYTES: usize = 1_000;

/// A message in two versions: the full one, and a public one with `…` in place of users' data.
///
/// The two are built side by side, so neither holds a marker that a record's text could imitate.
/// There is no `Display`, as formatting a message into a string would lose the public version.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    full: String,
    public: String,
}

/// Builds a [`Message`] as `format!` builds a string. The literal and the variables that it
/// captures are public. Each further argument must be a `Message`, and is evaluated twice.
macro_rules! message {
    ($words:literal $(, $part:expr)* $(,)?) => {
        $crate::model::Message::new(
            std::fmt::format(format_args!($words $(, $part.full())*)),
            std::fmt::format(format_args!($words $(, $part.public())*)),
        )
    };
}
pub(crate) use message;

impl Message {
    pub fn new(full: String, public: String) -> Self {
        Self { full, public }
    }

    /// Semel's own words, which are public. They may hold names, but nothing from a record.
    pub fn own(words: impl Display) -> Self {
        let words = words.to_string();
        Self::new(words.clone(), words)
    }

    /// A value that was read or derived from a record. The public version hides it.
    pub fn value(value: impl Display) -> Self {
        Self::new(value.to_string(), "…".into())
    }

    /// The start of a record's text, in quotes. The public version keeps only the quotes.
    pub fn quoted(text: &str) -> Self {
        Self::new(excerpt(text), "\"…\"".into())
    }

    /// Text that a handler or the database wrote. The public version hides what looks like data.
    pub fn foreign(text: impl Display) -> Self {
        let full = text.to_string();
        let public = guess::without_values(&full);
        Self::new(full, public)
    }

    /// A name that a handler or a record gave, in quotes. It is public only if it looks like a name.
    pub fn name(name: &str) -> Self {
        Self::name_as(name, excerpt(name))
    }

    /// Such a name, shown as `spelling`.
    pub fn name_as(name: &str, spelling: String) -> Self {
        match name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '.')) {
            true => Self::own(spelling),
            false => Self::value(spelling),
        }
    }

    /// A message that was read from the database. Earlier releases stored no public version.
    pub fn stored(full: String, public: Option<String>) -> Self {
        match public {
            Some(public) => Self::new(full, public),
            None => Self::foreign(full),
        }
    }

    /// The full version and the public one.
    pub fn into_parts(self) -> (String, String) {
        let public = self.public().to_owned();
        (self.full, public)
    }

    /// Adds a sentence of semel's own, if there is one.
    pub fn followed_by(self, sentence: Option<&'static str>) -> Self {
        let Some(sentence) = sentence else { return self };
        message!("{} {sentence}", self)
    }

    pub fn full(&self) -> &str {
        &self.full
    }

    /// The message without its later lines, which may quote a row or what a handler printed.
    pub fn first_line(&self) -> Self {
        Self::new(self.full.lines().next().unwrap_or_default().into(), self.public().into())
    }

    /// The public version. It is only the first line, as later lines may hold anything.
    pub fn public(&self) -> &str {
        let line = self.public.lines().next().unwrap_or_default();
        &line[..line.floor_char_boundary(MAX_PUBLIC_BYTES)]
    }
}

/// A string literal is public, as it can hold nothing from a record.
impl From<&'static str> for Message {
    fn from(words: &'static str) -> Self {
        Self::own(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_version_hides_only_values_and_what_looks_like_data_in_foreign_text() {
        let (scale, value) = (2, Message::quoted("plain\" words\n…"));
        let inner = message!("{} does not fit numeric(9,{scale}). Set `id = \"key\"`", value);
        let outer = message!("{}: {}\nThe row has id = 7", Message::foreign("card 4111\nx"), inner);
        assert_eq!(outer.public(), "card …: \"…\" does not fit numeric(9,2). Set `id = \"key\"`");
        assert_eq!(
            outer.full(),
            "card 4111\nx: \"plain\\\" words\\n…\" does not fit numeric(9,2). Set `id = \"key\"`\n\
             The row has id = 7"
        );
    }
}
