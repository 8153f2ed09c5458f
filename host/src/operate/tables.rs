//! The tables that plugins write: creating them from schema files, checking them, and reading them.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::{
    handler::{Deployment, Plugin},
    settings::Settings,
    store::{Rows, Scratch, Store},
};

/// The SQL files that create a plugin's tables, each as its name and its text.
pub struct Schema(pub Vec<(String, String)>);

impl Schema {
    /// Runs the files in the database that `settings` name, and returns that database's name.
    pub async fn create(&self, settings: &Settings) -> Result<String> {
        let store = Store::open(settings).await?;
        for (file, sql) in &self.0 {
            store.run_script(sql).await.map_err(|error| store.script_error(file, error))?;
        }
        Ok(store.describe())
    }

    /// Opens a throwaway store with these tables: on SQLite or, with `use_database`, inside the
    /// database that `settings` name. Fails if the plugin cannot write them.
    pub(super) async fn scratch(
        &self,
        plugin: &Plugin,
        settings: &Settings,
        use_database: bool,
    ) -> Result<Scratch> {
        let mut scratch = Scratch::open(settings, use_database).await?;
        for (file, sql) in &self.0 {
            let created = scratch.create(sql).await;
            created.map_err(|error| scratch.store.script_error(file, error))?;
        }
        let chosen = scratch.choose_tables(&plugin.subscription.tables).await;
        chosen.with_context(|| format!("{} cannot run on {}", plugin.file, self.describe()))?;
        Ok(scratch)
    }

    fn describe(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(file, _)| file.as_str())).join(" and ")
    }
}

/// Checks that the plugin can write its tables, as `schema` creates them or else as the database
/// has them, and changes nothing. Returns what it checked against, or None if there was nothing.
pub async fn check(
    plugin: &Plugin,
    schema: &Schema,
    settings: &Settings,
    use_database: bool,
) -> Result<Option<String>> {
    if !schema.0.is_empty() {
        schema.scratch(plugin, settings, use_database).await?;
        return Ok(Some(schema.describe()));
    }
    let is_default = settings.database.expose() == Settings::default().database.expose();
    let store = match Store::existing(settings) {
        Err(_) if is_default && !use_database => return Ok(None),
        store => store?,
    };
    let checked = store.check_tables(&plugin.subscription.tables).await;
    checked.with_context(|| format!("{} cannot run on {}", plugin.file, store.describe()))?;
    Ok(Some(store.describe()))
}

/// Reads every row of the tables that the deployment's plugins write.
pub async fn rows(store: &Store, deployment: Deployment) -> Result<Vec<Rows>> {
    let plugins = deployment.plugins.values();
    let names: BTreeSet<_> = plugins.flat_map(|it| it.subscription.tables.clone()).collect();
    store.rows(&Vec::from_iter(names)).await
}
