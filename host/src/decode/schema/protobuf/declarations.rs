//! What a schema's files declare, as far as reading a record needs it. Types are still names here.

/// The messages and enums of all the files that have been read, under their full names.
#[derive(Default)]
pub(super) struct Declarations {
    pub messages: Vec<DeclaredMessage>,
    /// Each enum with the number and the name of each of its values.
    pub enums: Vec<(String, Vec<(i32, String)>)>,
}

#[derive(Default)]
pub(super) struct DeclaredMessage {
    pub name: String,
    pub fields: Vec<DeclaredField>,
    /// The indexes of the messages within it, in the order by which a record names them.
    pub nested: Vec<usize>,
    pub is_map_entry: bool,
}

pub(super) struct DeclaredField {
    pub name: String,
    pub number: u32,
    /// A scalar's keyword, or a name that is relative to the message unless it begins with a dot.
    pub type_name: String,
    pub label: Label,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Label {
    /// A producer leaves the field out when it is zero.
    Implicit,
    /// The field is left out only when it is not set.
    Optional,
    /// It is in the message's oneof of this number.
    OneOf(usize),
    Repeated,
}

pub(super) const NO_EDITIONS: &str = "it uses an edition, and semel reads proto2 and proto3";
pub(super) const NO_GROUPS: &str = "it has a group, which semel does not read";

impl Declarations {
    pub fn add(&mut self, message: DeclaredMessage) -> usize {
        self.messages.push(message);
        self.messages.len() - 1
    }
}

pub(super) fn within(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.into() } else { format!("{scope}.{name}") }
}
