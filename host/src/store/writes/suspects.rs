//! Guesses which events of a refused run are at fault, to spare the search by halving.

use super::Plan;
use crate::store::db::{Fault, Session};

impl Plan<'_> {
    /// The events, in their order, that give a value which a `CHECK` refuses. Such an event need
    /// not fail, as it may be a duplicate or write nothing.
    pub async fn check_breakers(&self, session: &mut Session<'_>) -> Result<Vec<usize>, Fault> {
        let mut by_shape = vec![(Vec::new(), Vec::new()); self.shapes.len()];
        for (event, changes) in self.events.iter().enumerate() {
            for change in changes {
                by_shape[change.shape].0.push(event);
                by_shape[change.shape].1.push(change);
            }
        }
        let mut breakers = Vec::new();
        for (shape, (events, changes)) in by_shape.iter().enumerate() {
            if let Some(query) = self.statements(shape).check_breakers(changes) {
                for row in session.run(query).await? {
                    breakers.push(events[row.index(0)?]);
                }
            }
        }
        breakers.sort_unstable();
        Ok(breakers)
    }
}
