//! Lets the database read the values of the types that only it knows, before any is written.
//!
//! An extension's input function refuses a text with whatever SQLSTATE it likes, even that of an
//! internal error. In a statement that does nothing but read the texts, the error is still known
//! to be the event's. An unfit value then also fails its event whether or not it is written.

use super::{Alike, Plan, by_shape};
use crate::store::db::{DbError, Session};

impl Plan<'_> {
    pub(super) async fn check_inputs(&self, session: &mut Session<'_>) -> Result<(), DbError> {
        if !(0..self.shapes.len()).any(|shape| self.statements(shape).has_inputs()) {
            return Ok(());
        }
        for Alike { shape, changes, .. } in by_shape(self.all_changes()) {
            let statements = self.statements(shape);
            if statements.has_inputs() {
                let rows = session.postgres().read_input(statements.read_inputs(&changes)).await?;
                if rows[0].get(0)? {
                    return Err(DbError::data(
                        "the column's type modifier would change the key, and a key must be exact. \
                         Give it as the column stores it",
                    ));
                }
            }
        }
        Ok(())
    }
}
