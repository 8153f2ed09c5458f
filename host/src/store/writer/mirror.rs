//! What a writer does before a mirror's transaction. Only the records say which tables that needs,
//! and with `evolve` they may have to be created or given columns first.

use super::{GroupContext, Writer};
use crate::{
    model::text::one_line,
    store::{
        Item, SchemaChange,
        catalogue::{Catalogue, CatalogueError},
        database::{DbError, Session},
    },
};

/// The most tables that one transaction writes. Each takes several of the server's locks.
const MAX_TABLES: usize = 100;

/// Returns the first items, as many as may share a transaction. A truncate shares none.
pub fn sharing_a_transaction(items: &[Item]) -> &[Item] {
    let mut tables = Vec::<&String>::new();
    for (index, item) in items.iter().enumerate() {
        let Some(write) = item.writes.iter().flatten().next() else { continue };
        if !tables.iter().rev().any(|table| **table == write.form.table) {
            tables.push(&write.form.table);
        }
        if item.truncation().is_some() || tables.len() > MAX_TABLES {
            return &items[..index.max(1)];
        }
    }
    items
}

impl Writer {
    /// Returns a catalogue that covers the items' tables.
    pub(super) async fn take_mirror_catalogue(
        &mut self,
        context: &GroupContext<'_>,
        items: &[Item],
    ) -> Result<Catalogue, DbError> {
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
    ) -> Result<(), DbError> {
        session.begin().await?;
        session.lock_definitions().await?;
        let (rules, mut change) = (&*self.store.tables, SchemaChange::new(context.settings));
        change.add(items, &Catalogue::read_for_mirror(session, names, rules, None).await?, rules);
        let statements = change.statements(session).await?;
        for statement in &statements {
            session.script(statement).await?;
        }
        session.commit().await?;
        for statement in &statements {
            let statement = Vec::from_iter(statement.split_whitespace()).join(" ");
            tracing::info!("the mirror has run: {}", one_line(&statement));
        }
        if change.is_guessed && !statements.is_empty() {
            tracing::warn!("{}", SchemaChange::GUESSED);
        }
        Ok(())
    }
}
