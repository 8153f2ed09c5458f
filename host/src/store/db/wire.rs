//! Types that sqlx does not know, as the databases take them.

use jiff::Timestamp;
use sqlx::{
    Decode, Encode, Postgres, Sqlite, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef, types::Oid},
    sqlite::{SqliteTypeInfo, SqliteValueRef},
};

use crate::model::Micros;

/// PostgreSQL counts microseconds from the year 2000.
const POSTGRES_EPOCH: i64 = 946_684_800_000_000;

/// A value in PostgreSQL's binary form, of the type and the array type with these numbers.
#[derive(Clone, Copy)]
pub struct Binary<const TYPE: u32, const ARRAY: u32, const BYTES: usize>(pub [u8; BYTES]);

pub type PgUuid = Binary<2950, 2951, 16>;
pub type PgInstant = Binary<1184, 1185, 8>;

impl PgInstant {
    pub fn at(time: Micros) -> Self {
        Self((time - POSTGRES_EPOCH).to_be_bytes())
    }
}

impl<const T: u32, const A: u32, const N: usize> Type<Postgres> for Binary<T, A, N> {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(T))
    }
}

impl<const T: u32, const A: u32, const N: usize> PgHasArrayType for Binary<T, A, N> {
    fn array_type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(A))
    }
}

impl<const T: u32, const A: u32, const N: usize> Encode<'_, Postgres> for Binary<T, A, N> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }
}

/// A time in one of the host's tables: `timestamptz` in PostgreSQL, RFC 3339 text in SQLite.
#[derive(Clone, Copy, Debug)]
pub struct Moment(pub Timestamp);

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time)
    }
}

impl Type<Postgres> for Moment {
    fn type_info() -> PgTypeInfo {
        PgInstant::type_info()
    }
}

impl PgHasArrayType for Moment {
    fn array_type_info() -> PgTypeInfo {
        PgInstant::array_type_info()
    }
}

impl Encode<'_, Postgres> for Moment {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        PgInstant::at(self.0.as_microsecond()).encode_by_ref(buffer)
    }
}

impl Decode<'_, Postgres> for Moment {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let micros = <i64 as Decode<Postgres>>::decode(value)?;
        Ok(Self(Timestamp::from_microsecond(micros.saturating_add(POSTGRES_EPOCH))?))
    }
}

impl Type<Sqlite> for Moment {
    fn type_info() -> SqliteTypeInfo {
        <str as Type<Sqlite>>::type_info()
    }
}

impl Decode<'_, Sqlite> for Moment {
    fn decode(value: SqliteValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(<&str as Decode<Sqlite>>::decode(value)?.parse()?))
    }
}
