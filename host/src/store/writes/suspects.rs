//! Guesses which events of a refused run are at fault, to spare the search by halving.

use super::{Alike, Plan, by_shape};
use crate::store::db::{DbError, Session};

impl Plan<'_> {
    /// The events, in their order, that give a value which a `CHECK` refuses. Such an event need
    /// not fail, as it may be a duplicate or write nothing.
    pub async fn violating_events(&self, session: &mut Session<'_>) -> Result<Vec<usize>, DbError> {
        let mut breakers = Vec::new();
        for Alike { shape, places, changes } in by_shape(self.all_changes()) {
            if let Some(query) = self.statements(shape).violating_events(&changes) {
                for row in session.run(query).await?.iter() {
                    breakers.push(places[row.index(0)?]);
                }
            }
        }
        breakers.sort_unstable();
        Ok(breakers)
    }
}
