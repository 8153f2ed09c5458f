//! A store that leaves nothing behind, for trying out a handler.

use anyhow::{Result, anyhow, ensure};
use tempfile::TempDir;

use super::{
    Store,
    catalogue::Catalogue,
    database::{DbErrorKind, Pool, Session},
    rows::Rows,
    writes::Plan,
};
use crate::{
    model::Write,
    settings::{BadSettings, Secret, Settings},
};

/// A store in a temporary SQLite file, or in an uncommitted transaction of the user's database.
pub struct Scratch {
    pub store: Store,
    catalogue: Option<Catalogue>,
    /// The folder of the temporary file, which is deleted on drop.
    _folder: Option<TempDir>,
}

impl Scratch {
    /// Opens a temporary file, unless `borrow` is set and `database` names one that can be borrowed.
    pub async fn open(settings: &Settings, borrow: bool) -> Result<Self> {
        let mut settings = Settings { database_connections: 1, ..settings.clone() };
        let pool = borrow.then(|| Pool::new(&settings)).transpose().map_err(BadSettings)?;
        let Some(mut pool) = pool.filter(|pool| pool.database.can_be_borrowed()) else {
            let folder = tempfile::tempdir()?;
            let file = folder.path().join("scratch.db");
            settings.database = Secret::new(format!("sqlite:{}", file.display()));
            let store = Store { redis: None, ..Store::open(&settings).await? };
            store.session().await?.begin_scratch().await?;
            return Ok(Self { store, catalogue: None, _folder: Some(folder) });
        };
        let begun = async { pool.session().await?.begin_scratch().await }.await;
        let name = pool.database.describe();
        begun.map_err(|error| anyhow!("cannot make a schema in {name}: {error}"))?;
        pool.forbid_new_connections();
        let store = Store { redis: None, ..Store::on(pool, &settings)? };
        Ok(Self { store, catalogue: None, _folder: None })
    }

    /// Runs a schema file, which may not touch a table that the database already has.
    pub async fn create(&self, schema: &str) -> Result<()> {
        ensure!(
            self.store.session().await?.run_schema(schema).await?,
            "it changes or refers to a table that the database already has. Nothing was kept. Have \
             it create every table that it needs, or use an empty database"
        );
        Ok(())
    }

    /// Names the tables that the handler may write, after [`Self::create`]. Fails if one cannot be.
    pub async fn choose_tables(&mut self, names: &[String]) -> Result<()> {
        let mut session = self.store.session().await?;
        let catalogue = Catalogue::read(&mut *session, names, &self.store.tables).await?;
        self.catalogue = Some(only_scratch_tables(&mut *session, catalogue).await?);
        Ok(())
    }

    /// Names the tables that a mirror has written or is about to, and returns those that exist.
    pub async fn choose_mirrored(&mut self, names: &[&str]) -> Result<Vec<String>> {
        let mut session = self.store.session().await?;
        let rules = &self.store.tables;
        let catalogue = Catalogue::read_for_mirror(&mut *session, names, rules, None).await?;
        let existing = catalogue.tables.iter().map(|table| table.name.clone()).collect();
        self.catalogue = Some(only_scratch_tables(&mut *session, catalogue).await?);
        Ok(existing)
    }

    /// Reads the rows that these writes name. Returns none if the database refuses their values.
    pub async fn rows_named_by(&self, writes: &[Write]) -> Result<Vec<Rows>> {
        let Some(catalogue) = &self.catalogue else { return Ok(Vec::new()) };
        let mut session = self.store.session().await?;
        session.begin().await?;
        let plan = match Plan::resolve(&mut *session, catalogue, &[writes]).await {
            Ok((plan, _)) => plan,
            Err(error) if error.kind == DbErrorKind::Data => {
                session.rollback().await;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error.into()),
        };
        let rows = plan.named_rows(&mut *session).await?;
        session.commit().await?;
        Ok(rows)
    }
}

async fn only_scratch_tables(session: &mut dyn Session, catalogue: Catalogue) -> Result<Catalogue> {
    for table in &catalogue.tables {
        ensure!(
            !session.is_real_table(table).await?,
            "`{}` is a real table of the database, which a test never writes. Create it in the \
             schema file, and use an empty database if its name has a schema",
            table.name
        );
    }
    Ok(catalogue)
}
