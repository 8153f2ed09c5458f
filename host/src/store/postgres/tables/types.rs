//! PostgreSQL's types: which of them semel converts itself, and what it must know of the others.

use serde::Deserialize;

use super::describe::select_json;
use crate::store::{
    database::DbError,
    postgres::PgSession,
    values::{Interval, Kind, Operators, OtherType, Syntax},
};

/// The bytes of a `name`.
const NAME_BYTES: usize = 63;

/// Returns the kind of a type, if semel converts it itself.
pub(super) fn known_kind(name: &str, modifier: i32) -> Option<Kind> {
    // A length or a numeric's limits are stored plus 4, a time's precision as it is, and none as -1.
    let declared = (modifier >= 4).then(|| modifier - 4);
    let max_chars = declared.map(|length| length as usize);
    let precision = precision(modifier);
    Some(match name {
        "bool" => Kind::Boolean,
        "int2" => Kind::Integer { bits: 16 },
        "int4" => Kind::Integer { bits: 32 },
        "int8" => Kind::Integer { bits: 64 },
        "float4" => Kind::Float { bits: 32 },
        "float8" => Kind::Float { bits: 64 },
        // The scale is the low 11 bits, signed.
        "numeric" => Kind::Numeric {
            limits: declared
                .map(|bits| ((bits >> 16) as u16, (((bits & 0x7ff) ^ 0x400) - 0x400) as i16)),
        },
        "text" | "citext" | "varchar" => Kind::Text { max_chars, padded: false },
        "bpchar" => Kind::Text { max_chars, padded: true },
        "uuid" => Kind::Uuid,
        "bytea" => Kind::Bytes,
        "json" | "jsonb" => Kind::Json,
        "date" => Kind::Date,
        "time" => Kind::Time { precision },
        "timestamp" => Kind::Timestamp { precision, zoned: false },
        "timestamptz" => Kind::Timestamp { precision, zoned: true },
        "inet" | "cidr" | "macaddr" => Kind::Label,
        _ => return None,
    })
}

fn precision(modifier: i32) -> u8 {
    u8::try_from(modifier).unwrap_or(6)
}

/// The types that a table's columns are made of.
#[derive(Default)]
pub(super) struct Types(Vec<Part>);

/// A row of `types.sql`: a type, as a column or another type uses it.
#[derive(Deserialize)]
struct Part {
    owner: u32,
    column: String,
    modifier: i32,
    modified: Option<String>,
    id: u32,
    name: String,
    is_built_in: bool,
    form: Form,
    delimiter: char,
    is_immutable: bool,
    money_scale: i16,
    operators: Vec<String>,
}

/// The `typtype` of a type, or `a` for an array.
#[derive(Clone, Copy, Deserialize, PartialEq)]
enum Form {
    #[serde(rename = "a")]
    Array,
    #[serde(rename = "c")]
    Composite,
    #[serde(rename = "d")]
    Domain,
    #[serde(rename = "e")]
    Enum,
    #[serde(rename = "m")]
    Multirange,
    #[serde(rename = "r")]
    Range,
    #[serde(other)]
    Base,
}

impl Types {
    /// Reads the types of the table with this qualified and quoted name.
    pub async fn read(session: &mut PgSession, table: &str) -> Result<Self, DbError> {
        select_json(session, include_str!("types.sql"), table.into()).await.map(Self)
    }

    /// Returns the kind of the column or of its elements, and the type with its modifier if it has
    /// one. Returns `None` if the column is gone.
    pub fn of_column(&self, name: &str) -> Option<(Kind, Option<String>)> {
        let column = self.0.iter().find(|part| part.owner == 0 && part.column == name)?;
        let declared = self.without_domains(column)?;
        let scalar = match declared.form {
            Form::Array => self.without_domains(self.parts_of(declared).next()?)?,
            _ => declared,
        };
        let syntax = match self.syntax(scalar, declared.modifier)? {
            Syntax::WholeMoney => Syntax::Money { scale: scalar.money_scale },
            syntax => syntax,
        };
        let has = |operator: &str| scalar.operators.iter().any(|it| it == operator);
        let operators = match scalar.form {
            Form::Base if has("=") && has("<") => Operators::Order,
            Form::Base if has("=") => Operators::Equality,
            Form::Base => Operators::None,
            _ if self.is_sortable(scalar) => Operators::Order,
            _ => Operators::None,
        };
        // A cast to `bit(n)` would pad or cut what a write refuses.
        let modified = declared.modified.clone().filter(|_| !scalar.name.ends_with("bit"));
        let other = OtherType { syntax, delimiter: scalar.delimiter, operators };
        Some((Kind::Other(other.into()), modified))
    }

    fn parts_of(&self, whole: &Part) -> impl Iterator<Item = &Part> + use<'_> {
        let id = whole.id;
        self.0.iter().filter(move |part| part.owner == id)
    }

    fn without_domains<'a>(&'a self, part: &'a Part) -> Option<&'a Part> {
        match part.form {
            Form::Domain => self.without_domains(self.parts_of(part).next()?),
            _ => Some(part),
        }
    }

    fn is_sortable(&self, part: &Part) -> bool {
        match part.form {
            Form::Base => !part.operators.is_empty(),
            Form::Enum | Form::Range | Form::Multirange => true,
            _ => self.parts_of(part).all(|part| self.is_sortable(part)),
        }
    }

    /// Returns the syntax of a type. An array passes its modifier to its elements as `inherited`.
    fn syntax(&self, part: &Part, inherited: i32) -> Option<Syntax> {
        let modifier = if part.modifier == -1 { inherited } else { part.modifier };
        let inherited = if part.form == Form::Array { modifier } else { -1 };
        let parts = self.parts_of(part).map(|part| self.syntax(part, inherited));
        let mut parts = parts.collect::<Option<Vec<_>>>()?;
        Some(match part.form {
            Form::Base => part.base_syntax(modifier),
            Form::Enum => Syntax::Plain,
            _ if parts.iter().all(|syntax| *syntax == Syntax::Plain) => Syntax::Plain,
            Form::Domain => parts.pop()?,
            Form::Range => Syntax::Range(parts.pop()?.into()),
            Form::Multirange => Syntax::Multirange(parts.pop()?.into()),
            Form::Composite => Syntax::Composite(parts),
            Form::Array => Syntax::Array {
                element: parts.pop()?.into(),
                delimiter: self.parts_of(part).next()?.delimiter,
            },
        })
    }
}

impl Part {
    fn base_syntax(&self, modifier: i32) -> Syntax {
        if !self.is_built_in {
            return if self.is_immutable { Syntax::Plain } else { Syntax::Mutable };
        }
        match (&*self.name, known_kind(&self.name, modifier)) {
            ("timetz", _) => Syntax::TimeWithZone { precision: precision(modifier) },
            ("interval", _) => Syntax::Interval(Interval::with_modifier(modifier)),
            ("money", _) => Syntax::WholeMoney,
            ("name", _) => Syntax::Short { max_bytes: NAME_BYTES },
            ("char", _) => Syntax::Short { max_bytes: 1 },
            ("regrole" | "regnamespace", _) => Syntax::Plain,
            (name, _) if name.starts_with("reg") => Syntax::ObjectName,
            // Their input functions would round, cut, or read the clock or the session.
            (
                "jsonb" | "numeric" | "float4" | "float8" | "date" | "time" | "timestamp"
                | "timestamptz",
                Some(kind),
            )
            | (_, Some(kind @ Kind::Text { max_chars: Some(_), .. })) => Syntax::Known(kind),
            _ => Syntax::Plain,
        }
    }
}
