use std::sync::{LazyLock, Mutex};

use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};

use super::{Ran, block_on, semel, service, unique_name};

/// A PostgreSQL database of one test's own, as the schema name `semel` is fixed.
pub struct Database {
    pub name: String,
    pub url: String,
    server: String,
    /// The session of the last query. Tests poll, and a new session costs far more than a query.
    idle: Mutex<Option<Session>>,
}

/// A session that stays open, to hold a lock.
pub struct Session(PgConnection);

impl Database {
    pub fn new() -> Self {
        Self::on(&service("TEST_POSTGRES"))
    }

    /// One that has semel's tables. They are copied, which is cheaper than `semel migrate`.
    pub fn migrated() -> Self {
        static TEMPLATE: LazyLock<Database> = LazyLock::new(|| {
            let (db, folder) = (Database::new(), tempfile::tempdir().unwrap());
            Ran::of(semel(folder.path()).args(["migrate", "--database", &db.url])).ok();
            db
        });
        Self::copy_of(&TEMPLATE.server, &TEMPLATE.name)
    }

    pub fn on(server: &str) -> Self {
        Self::copy_of(server, "template1")
    }

    fn copy_of(server: &str, template: &str) -> Self {
        let name = unique_name();
        Session::open(&format!("{server}/postgres"))
            .rows(&format!("CREATE DATABASE {name} TEMPLATE {template}"));
        Self {
            url: format!("{server}/{name}"),
            name,
            server: server.into(),
            idle: Mutex::default(),
        }
    }

    pub fn session(&self) -> Session {
        Session::open(&self.url)
    }

    /// Runs statements in a session of their own. Later queries get a new one too, and so see what
    /// `ALTER DATABASE` has set.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.idle.lock().unwrap().take();
        self.session().rows(sql);
    }

    /// Each row as PostgreSQL spells it, with `|` between the columns and `null` for null.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        let idle = self.idle.lock().unwrap().take();
        let mut session = idle.and_then(Session::reset).unwrap_or_else(|| self.session());
        let rows = session.rows(sql);
        *self.idle.lock().unwrap() = Some(session);
        rows
    }

    /// `count("orders WHERE paid")`
    #[track_caller]
    pub fn count(&self, from: &str) -> usize {
        self.rows(&format!("SELECT count(*) FROM {from}"))[0].parse().unwrap()
    }

    pub fn end_host_sessions(&self) {
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE datname = current_database() AND application_name = 'semel'",
        );
    }

    /// How many sessions wait for a lock of any kind.
    pub fn blocked(&self) -> usize {
        self.count(
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        )
    }

    /// The process ids of the sessions that wait for a lock on this table.
    pub fn waiting_for(&self, table: &str) -> Vec<String> {
        self.rows(&format!(
            "SELECT pid FROM pg_locks JOIN pg_database d ON d.oid = database
             WHERE NOT granted AND datname = current_database() AND relation = '{table}'::regclass"
        ))
    }

    /// Makes every insert into the table, and every update of it, add a row to `audit`.
    pub fn audit(&self, table: &str) {
        self.execute(&format!(
            "CREATE TABLE IF NOT EXISTS audit (tbl text, op text, new jsonb, xid xid8 DEFAULT pg_current_xact_id(),
                 place bigint GENERATED ALWAYS AS IDENTITY);
             CREATE OR REPLACE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN INSERT INTO audit VALUES (TG_TABLE_NAME, TG_OP, to_jsonb(NEW)); RETURN NULL; END $$;
             CREATE TRIGGER audit AFTER INSERT OR UPDATE ON {table} FOR EACH ROW EXECUTE FUNCTION audit()"
        ));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.idle = Mutex::default();
        // A test may have stopped the server for good.
        block_on(async {
            let mut connection =
                PgConnection::connect(&format!("{}/postgres", self.server)).await?;
            let sql = format!("DROP DATABASE {} WITH (FORCE)", self.name);
            sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await
        })
        .ok();
    }
}

impl Session {
    #[track_caller]
    pub fn open(url: &str) -> Self {
        Self(block_on(PgConnection::connect(url)).unwrap())
    }

    /// The session in the state of a new one, or `None` if the server has ended it.
    fn reset(mut self) -> Option<Self> {
        block_on(sqlx::raw_sql("DISCARD ALL").execute(&mut self.0)).ok().map(|_| self)
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        let rows =
            match block_on(sqlx::raw_sql(AssertSqlSafe(sql.to_owned())).fetch_all(&mut self.0)) {
                Ok(rows) => rows,
                Err(error) => panic!("{error} in {sql}"),
            };
        let line = |row: &sqlx::postgres::PgRow| {
            let cells = (0..row.len())
                .map(|column| row.try_get_unchecked::<Option<&str>, _>(column).unwrap());
            cells.map(|cell| cell.unwrap_or("null")).collect::<Vec<_>>().join("|")
        };
        rows.iter().map(line).collect()
    }
}
