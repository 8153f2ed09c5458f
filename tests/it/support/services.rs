//! Servers of one test's own, for it to crash, and a proxy for it to silence.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use tempfile::TempDir;

use super::{Database, Kafka, Ran, repository};

/// PostgreSQL, PgBouncer, Kafka or Redis, run by its script in `tests/services`.
pub struct Server {
    script: &'static str,
    folder: TempDir,
    pub ports: [u16; 2],
    pub variables: Vec<(&'static str, PathBuf)>,
}

impl Server {
    pub fn postgres() -> Self {
        Self::new("postgres").started()
    }

    pub fn kafka() -> Self {
        Self::new("kafka").started()
    }

    pub fn new(script: &'static str) -> Self {
        let folder = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        Self { script, folder, ports: [free_port(), free_port()], variables: Vec::new() }
    }

    pub fn started(self) -> Self {
        self.control("start");
        self
    }

    /// `start`, `stop` or `crash`.
    pub fn control(&self, action: &str) {
        Ran::of(&mut self.command(action)).ok();
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn database(&self) -> Database {
        Database::on(&format!("postgres://postgres@127.0.0.1:{}", self.ports[0]))
    }

    pub fn cluster(&self) -> Kafka {
        Kafka::at(&format!("127.0.0.1:{}", self.ports[0]))
    }

    fn command(&self, action: &str) -> Command {
        let mut command = Command::new(repository("tests/services").join(self.script));
        command
            .arg(action)
            .arg(self.folder().join("server"))
            .args(self.ports.map(|port| port.to_string()));
        command.envs(self.variables.iter().cloned());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.command("crash").output().ok();
    }
}

/// Below the range of outgoing connections, which could take a port while its server is down.
pub fn free_port() -> u16 {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    let candidate = || {
        (20_000 + (std::process::id() as usize * 40 + NEXT.fetch_add(1, SeqCst)) % 12_000) as u16
    };
    std::iter::repeat_with(candidate)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// Passes connections on to a database.
pub struct Proxy {
    pub url: String,
    state: Arc<ProxyState>,
}

#[derive(Default)]
struct ProxyState {
    /// Odd while silent. A connection works only in the era in which it was opened.
    era: AtomicUsize,
}

impl Proxy {
    pub fn to(db: &Database) -> Self {
        let target = db.url.split(['@', '/']).nth(3).unwrap().to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = db.url.replace(&target, &listener.local_addr().unwrap().to_string());
        let state = Arc::new(ProxyState::default());
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (server, era) = (TcpStream::connect(&target).unwrap(), shared.era.load(SeqCst));
                for (from, to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    let state = shared.clone();
                    thread::spawn(move || state.pump(era, from, to));
                }
            }
        });
        Self { url, state }
    }

    /// While silent, bytes vanish and no connection is closed. Those connections never work again.
    pub fn toggle_silence(&self) {
        self.state.era.fetch_add(1, SeqCst);
    }
}

impl ProxyState {
    fn pump(&self, era: usize, mut from: TcpStream, mut to: TcpStream) {
        let works = || era.is_multiple_of(2) && self.era.load(SeqCst) == era;
        let mut buffer = [0; 1 << 16];
        to.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if works() && to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        if works() {
            to.shutdown(Shutdown::Both).ok();
        }
    }
}
