//! A mirror's truncate. It applies only where no record from after it can have been written, and
//! none from before it can be written later.

use super::{Abort, Transaction};
use crate::{
    model::{Failure, FailureCause, Form, Message, Outcome, message},
    store::{
        Item,
        database::{DbError, Session},
        writes::{RowChange, fields},
    },
};

impl Transaction<'_> {
    /// Removes all rows of the form's table, unless that is unsafe. The item is alone.
    pub(super) async fn truncate(
        &self,
        session: &mut dyn Session,
        item: &Item,
        form: &Form,
    ) -> Result<(Outcome, Vec<RowChange>), Abort> {
        let dead = |why| Ok((Outcome::Dead(Failure::new(FailureCause::Write, why)), Vec::new()));
        let mirrored = form.mirrored.as_ref().expect("only the mirror truncates");
        let table = match fields::table_of(form, mirrored, self.catalogue) {
            Ok(Some(index)) => &self.catalogue.tables[index],
            Ok(None) => return Ok((Outcome::Applied, Vec::new())),
            Err(reason) => return dead(reason),
        };
        let obstacle = match table.deletion {
            Some(_) => Some("the table keeps deleted rows under a mark"),
            None => self.obstacle(session, item).await?,
        };
        if let Some(obstacle) = obstacle {
            return dead(message!(
                "the source of `{}` was truncated, but {obstacle}. Remove the older rows yourself, \
                 and discard this event",
                Message::own(&table.name)
            ));
        }
        let refused = |error| Abort::of_write(error, Some(0));
        if !session.delete_all_rows(table).await.map_err(refused)? {
            return Err(refused(DbError::data("a trigger or rule keeps rows from being deleted")));
        }
        let change = self.previews.then(|| RowChange {
            table: table.name.clone(),
            key: "every row".into(),
            removed_after_seconds: Some(0),
            ..RowChange::default()
        });
        Ok((Outcome::Applied, Vec::from_iter(change)))
    }

    /// Says why the truncate cannot be put in order with the other records, if it cannot.
    async fn obstacle(
        &self,
        session: &mut dyn Session,
        item: &Item,
    ) -> Result<Option<&'static str>, DbError> {
        let (group, position) = (self.context.group, &item.record.position);
        Ok(match session.lock_checkpoints(group, &position.topic).await?[..] {
            [_, _, ..] => Some("its topic has several partitions, between which there is no order"),
            [next] if item.stored().is_some() && next > position.cursor.successor() => {
                Some("the group has since gone on to later records")
            }
            _ if session.has_failed_before(group, position).await? => {
                Some("its topic has earlier failed events, whose retry would bring rows back")
            }
            _ => None,
        })
    }
}
