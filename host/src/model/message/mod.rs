//! Messages that know which of their parts come from a record, so that the page can leave those out.

pub mod guess;

use std::fmt::Display;

use super::excerpt;

/// The most of a message that the page shows.
const MAX_PUBLIC_BYTES: usize = 1_000;

/// A message in two forms: in full, and as the page may show it.
///
/// The forms are built side by side, so neither holds a marker that a record's text could imitate.
/// There is no `Display`, as formatting a message into a string would lose the public form.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    full: String,
    public: String,
}

/// Builds a [`Message`] as `format!` builds a string. The literal, and each name that it captures,
/// are semel's own words. Each further argument is a `Message`, and is evaluated once for each form.
macro_rules! message {
    ($words:literal $(, $part:expr)* $(,)?) => {
        $crate::model::Message::of_forms(
            std::fmt::format(format_args!($words $(, $part.full())*)),
            std::fmt::format(format_args!($words $(, $part.public())*)),
        )
    };
}
pub(crate) use message;

impl Message {
    pub fn of_forms(full: String, public: String) -> Self {
        Self { full, public }
    }

    /// Semel's own words, which may hold names and settings but nothing from a record.
    pub fn own(words: impl Display) -> Self {
        let words = words.to_string();
        Self::of_forms(words.clone(), words)
    }

    /// Something that was read or worked out from a record.
    pub fn value(value: impl Display) -> Self {
        Self::of_forms(value.to_string(), "…".into())
    }

    /// The start of a record's text, in quotes.
    pub fn quoted(text: &str) -> Self {
        Self::of_forms(excerpt(text), "\"…\"".into())
    }

    /// What a handler or the database wrote. Its values can only be guessed.
    pub fn foreign(text: impl Display) -> Self {
        let full = text.to_string();
        let public = guess::without_values(&full);
        Self::of_forms(full, public)
    }

    /// A name that a handler gave, in this spelling. It is hidden unless it looks like a name.
    pub fn name(name: &str, spelling: String) -> Self {
        match name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '.')) {
            true => Self::own(spelling),
            false => Self::value(spelling),
        }
    }

    /// A reason as the database has it. Earlier releases stored no public form.
    pub fn stored(full: String, public: Option<String>) -> Self {
        match public {
            Some(public) => Self::of_forms(full, public),
            None => Self::foreign(full),
        }
    }

    /// The full form and the public one.
    pub fn into_forms(self) -> (String, String) {
        let public = self.public().to_owned();
        (self.full, public)
    }

    pub fn full(&self) -> &str {
        &self.full
    }

    /// Without the later lines, which may quote a row or what a handler printed.
    pub fn first_line(&self) -> Self {
        Self::of_forms(self.full.lines().next().unwrap_or_default().into(), self.public().into())
    }

    /// The first line, with `…` for each value. Later lines may hold anything, marked or not.
    pub fn public(&self) -> &str {
        let line = self.public.lines().next().unwrap_or_default();
        &line[..line.floor_char_boundary(MAX_PUBLIC_BYTES)]
    }
}

/// A literal can hold nothing from a record.
impl From<&'static str> for Message {
    fn from(words: &'static str) -> Self {
        Self::own(words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_marked_values_and_guesses_in_foreign_text_are_hidden() {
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
