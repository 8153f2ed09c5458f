//! The rows that a statement returns. They stay in the driver's buffers, and are read in place.

use std::ops::Index;

use jiff::Timestamp;

use crate::store::database::DbError;

/// Reads the columns of a driver's row. None is null.
pub trait Columns: Send + Sync + 'static {
    fn integer(&self, column: usize) -> Result<Option<i64>, DbError>;
    fn boolean(&self, column: usize) -> Result<Option<bool>, DbError>;
    fn text(&self, column: usize) -> Result<Option<&str>, DbError>;
    fn bytes(&self, column: usize) -> Result<Option<Vec<u8>>, DbError>;
    /// Reads a time in one of the host's tables.
    fn time(&self, column: usize) -> Result<Option<Timestamp>, DbError>;
}

/// One row, from any database.
pub type Row = dyn Columns;

impl Row {
    pub fn get<'r, T: FromColumn<'r>>(&'r self, column: usize) -> Result<T, DbError> {
        T::read(self, column)
    }

    /// Reads a count, or an index into a list that the query was given.
    pub fn index(&self, column: usize) -> Result<usize, DbError> {
        Ok(self.get::<i64>(column)? as usize)
    }
}

/// A type that [`Row::get`] can return.
pub trait FromColumn<'r>: Sized {
    fn read(row: &'r Row, column: usize) -> Result<Self, DbError>;
}

macro_rules! from_column {
    ($($type:ty => $method:ident),*) => {$(
        impl<'r> FromColumn<'r> for Option<$type> {
            fn read(row: &'r Row, column: usize) -> Result<Self, DbError> {
                Ok(row.$method(column)?.map(Into::into))
            }
        }
        impl<'r> FromColumn<'r> for $type {
            fn read(row: &'r Row, column: usize) -> Result<Self, DbError> {
                let null = || DbError::outage(format!("unexpected null in column {column}"));
                row.get::<Option<Self>>(column)?.ok_or_else(null)
            }
        }
    )*};
}
from_column!(i64 => integer, bool => boolean, &'r str => text, String => text, Vec<u8> => bytes,
    Timestamp => time);

/// The rows that a statement returned.
#[derive(Default)]
pub struct ResultSet {
    rows: Option<Box<dyn RowList>>,
    /// How many rows the statement changed.
    pub changed: usize,
}

/// Hides the type of a driver's rows without an allocation for each.
trait RowList: Send + Sync {
    fn count(&self) -> usize;
    fn row(&self, index: usize) -> &Row;
    fn take_last(&mut self) -> Option<Box<Row>>;
}

impl<R: Columns> RowList for Vec<R> {
    fn count(&self) -> usize {
        self.len()
    }

    fn row(&self, index: usize) -> &Row {
        &self[index]
    }

    fn take_last(&mut self) -> Option<Box<Row>> {
        Some(Box::new(self.pop()?))
    }
}

impl ResultSet {
    pub fn new(rows: Vec<impl Columns>, changed: u64) -> Self {
        Self { rows: Some(Box::new(rows)), changed: changed as usize }
    }

    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(0, |rows| rows.count())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Row> {
        (0..self.len()).map(|index| &self[index])
    }

    pub fn pop(&mut self) -> Option<Box<Row>> {
        self.rows.as_mut()?.take_last()
    }

    /// Collects what `read` makes of each row.
    pub fn map<'r, T, C: FromIterator<T>>(
        &'r self,
        read: impl FnMut(&'r Row) -> Result<T, DbError>,
    ) -> Result<C, DbError> {
        self.iter().map(read).collect()
    }
}

impl Index<usize> for ResultSet {
    type Output = Row;

    fn index(&self, index: usize) -> &Row {
        self.rows.as_ref().expect("the statement returned rows").row(index)
    }
}
