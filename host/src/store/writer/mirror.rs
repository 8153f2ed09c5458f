//! What a writer does before a mirror's transaction. Only the records say which tables that needs,
//! and with `evolve` they may have to be created or given columns first.

use super::{CommitError, GroupContext, Writer};
use crate::{
    model::text::one_line,
    store::{
        Item, SchemaChange,
        catalogue::{Catalogue, CatalogueError},
        database::{OperatorAction, Session},
    },
};

/// The most tables that one transaction writes. Each takes several of the server's locks.
const MAX_TABLES: usize = 100;

/// Returns the first items, as many as may share a transaction. A truncate shares none.
pub fn sharing_a_transaction(items: &[Item]) -> &[Item] {
    let truncate = items.iter().position(|item| item.truncation().is_some());
    let items = &items[..truncate.map_or(items.len(), |index| index.max(1))];
    let Some(&left_out) = Item::tables_of(items).get(MAX_TABLES) else { return items };
    let writes_it = |item: &Item| item.writes.iter().flatten().any(|it| it.form.table == left_out);
    &items[..items.iter().position(writes_it).expect("an item has named it")]
}

impl Writer {
    /// Returns a catalogue that covers the items' tables.
    pub(super) async fn take_mirror_catalogue(
        &mut self,
        context: &GroupContext<'_>,
        items: &[Item],
    ) -> Result<Catalogue, CommitError> {
        let (rules, mut names) = (&*self.store.tables, Item::tables_of(items));
        if names.is_empty() {
            names.extend(context.tables.iter().map(String::as_str));
        }
        let mut catalogue = match self.catalogue.take().filter(Catalogue::is_fresh) {
            Some(known) if names.iter().all(|name| known.covers(name)) => known,
            known => {
                let mut session = self.store.session().await?;
                Catalogue::read_for_mirror(&mut *session, &names, rules, known).await?
            }
        };
        // A table that the settings name is waited for, as a handler's is.
        catalogue.require(context.tables).map_err(CatalogueError::into_outage)?;
        let mut change = SchemaChange::new(context.settings);
        if context.settings.evolve {
            change.add(items, &catalogue, rules);
        }
        if !change.is_empty() {
            let mut session = self.store.session().await?;
            if let Err(error) = self.evolve(&mut *session, context, &names, items).await {
                session.rollback().await;
                return Err(error);
            }
            catalogue = Catalogue::read_for_mirror(&mut *session, &names, rules, None).await?;
        }
        Ok(catalogue)
    }

    /// Adds what the items need, in a transaction of its own. Another host may have been first, so
    /// that is worked out again under the lock.
    async fn evolve(
        &self,
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        names: &[&str],
        items: &[Item],
    ) -> Result<(), CommitError> {
        // A dry run would keep the group's lock for thousands of events.
        match session.state().is_dry_run {
            true => session.begin().await?,
            false => session.begin_alone(context.group).await?,
        }
        let pauses = session.pauses(Some(context.group)).await?;
        if pauses.iter().any(|pause| OperatorAction::stops_writer(&pause.command, self.obeys_pause))
        {
            return Err(CommitError::Paused);
        }
        session.lock_definitions().await?;
        let (rules, mut change) = (&*self.store.tables, SchemaChange::new(context.settings));
        change.add(items, &Catalogue::read_for_mirror(session, names, rules, None).await?, rules);
        let mut statements = Vec::new();
        for statement in change.statements(session).await? {
            let shown =
                one_line(&Vec::from_iter(statement.split_whitespace()).join(" ")).into_owned();
            session.begin_savepoint().await?;
            match session.script(&statement).await {
                Ok(()) => {
                    session.end_savepoint(true).await?;
                    statements.push(shown);
                }
                // The records that need it become dead letters.
                Err(error) if session.is_refused_definition(&error) => {
                    session.end_savepoint(false).await?;
                    tracing::warn!(
                        "the database has refused {shown}: {}",
                        one_line(error.message.full())
                    );
                }
                Err(error) => return Err(error.into()),
            }
        }
        session.commit().await?;
        statements.iter().for_each(|statement| tracing::info!("the mirror has run: {statement}"));
        if change.is_guessed && !statements.is_empty() {
            tracing::warn!("{}", SchemaChange::GUESSED);
        }
        Ok(())
    }
}
