//! Reads JSON one level at a time. Values stay as they were written, so no digit is lost, and deep
//! nesting causes no recursion.

use std::{borrow::Cow, cell::OnceCell, fmt, sync::LazyLock};

use memchr::memmem::Finder;
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

/// The most JSON that a schema may turn one key or value into.
pub(super) const MAX_MIB: usize = 32;

/// An object's members in order, each value as JSON text.
pub struct Object<'a>(Vec<(Cow<'a, str>, &'a str)>);

/// A body that may be a JSON object. It is parsed on first use, so never if the headers suffice.
pub(super) struct Body<'a> {
    bytes: &'a [u8],
    parsed: OnceCell<Option<Object<'a>>>,
}

impl<'a> Body<'a> {
    pub fn new(bytes: Option<&'a [u8]>) -> Self {
        Self { bytes: bytes.unwrap_or_default(), parsed: OnceCell::new() }
    }

    /// The same body with a shorter lifetime. The cell keeps the compiler from shortening it.
    pub fn narrowed<'b>(self) -> Body<'b>
    where
        'a: 'b,
    {
        let parsed: Option<Option<Object<'b>>> = self.parsed.into_inner();
        Body { bytes: self.bytes, parsed: parsed.map(OnceCell::from).unwrap_or_default() }
    }

    pub fn object(&self) -> Option<&Object<'a>> {
        self.parsed.get_or_init(|| Object::parse(self.bytes)).as_ref()
    }

    /// A quick test that needs no parsing. It is false only if no member can have the name that
    /// `finder` looks for, which must consist of letters.
    pub fn may_have(&self, finder: &Finder) -> bool {
        static ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new("\\u"));
        [finder, &ESCAPE].iter().any(|finder| finder.find(self.bytes).is_some())
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Object<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return None;
        }
        serde_json::from_str(str::from_utf8(bytes).ok()?).ok()
    }

    pub fn members(&self) -> impl DoubleEndedIterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), *value))
    }

    /// The last member of that name, as most JSON parsers choose.
    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.members().rfind(|member| member.0 == name).map(|member| member.1)
    }

    /// The members that are not null or left out, as an event's attributes.
    pub fn attributes(&self, leave_out: &[&str]) -> Vec<(String, String)> {
        self.members()
            .filter(|(name, value)| !leave_out.contains(name) && *value != "null")
            .map(|(name, value)| (name.into(), string(value).unwrap_or(value.into()).into()))
            .collect()
    }
}

/// The text of a JSON string, or None for any other JSON value.
pub fn string(json: &str) -> Option<Cow<'_, str>> {
    if !json.starts_with('"') {
        return None;
    }
    serde_json::from_str(json).ok().map(|Text(text)| text)
}

/// Follows an RFC 6901 pointer.
pub(super) fn pointer<'a>(document: &'a [u8], pointer: &str) -> Option<&'a str> {
    pointer.split('/').skip(1).try_fold(str::from_utf8(document).ok()?, |json, token| {
        match Object::parse(json.as_bytes()) {
            Some(object) => object.get(&token.replace("~1", "/").replace("~0", "~")),
            None => {
                let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
                items.get(token.parse::<usize>().ok()?).map(|item| item.get())
            }
        }
    })
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}
