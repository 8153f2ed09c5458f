//! What the scenarios share: a world of their own on the real services, and the real binary in it.

pub mod database;
pub mod debezium;
pub mod events;
pub mod kafka;
pub mod process;
pub mod redis;
pub mod services;
pub mod world;
pub mod writes;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    sync::LazyLock,
    thread::sleep,
    time::{Duration, Instant},
};

use semel::{
    settings::{Loader, Secret, Settings},
    store::Store,
};
use tokio::runtime::Runtime;

pub use database::{Database, Session};
pub use events::Message;
pub use kafka::Kafka;
pub use process::{Host, Ran, semel};
pub use redis::Redis;
pub use world::World;

/// Only a failing test waits this long.
const WAIT_LIMIT: Duration = Duration::from_secs(180);

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    RUNTIME.block_on(future)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    eventually_eq(what, &mut holds, true);
}

#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(
    what: &str,
    mut read: impl FnMut() -> T,
    expected: U,
) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        let seen = read();
        if seen == expected {
            return;
        }
        assert!(
            start.elapsed() < WAIT_LIMIT,
            "gave up on {what}: saw {seen:?}, expected {expected:?}"
        );
        // A costly read, such as `semel status`, would otherwise take a core from what it waits for.
        let pause = (start.elapsed() / 10).max(asked.elapsed() * 2);
        sleep(pause.clamp(Duration::from_millis(10), Duration::from_millis(250)));
    }
}

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The first SQL example on a page of the manual.
pub fn documented_sql(page: &str) -> String {
    let text = std::fs::read_to_string(repository("docs").join(page)).unwrap();
    text.split("```").find_map(|block| block.strip_prefix("sql\n")).unwrap().to_owned()
}

/// The settings that a file with this text gives, with these variables and `--set` flags.
pub fn load_settings(
    text: &str,
    variables: impl IntoIterator<Item = (String, String)>,
    flags: &[String],
) -> anyhow::Result<Settings> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let loader = Loader {
        file: Some(file.path().into()),
        variables: variables.into_iter().collect(),
        flags: flags.iter().map(|flag| flag.parse().unwrap()).collect(),
    };
    loader.read()?.settings()
}

/// A SQLite store in this file, with these tables.
pub fn sqlite(file: &Path, schema: &str) -> Store {
    let database = Secret::new(format!("sqlite:{}", file.display()));
    let store = block_on(Store::open(&Settings { database, ..Settings::default() })).unwrap();
    block_on(store.run_script(schema)).unwrap();
    store
}

/// A handler that `tests/guests/build` made.
pub fn guest(name: &str) -> PathBuf {
    repository(&format!("tests/guests/out/{name}.wasm"))
}

/// A name for a database, a topic or a group, that no other test or run has.
pub fn unique_name() -> String {
    format!("t{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

fn service(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set. Run the tests with tests/run"))
}
