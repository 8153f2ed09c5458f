//! A Redis server of one test's own, and the streams that a world has there.

use std::collections::BTreeMap;

use redis::{Client, Connection, FromRedisValue, Value};

use super::{Message, eventually_eq, services::Server};

pub struct Redis {
    pub server: Server,
}

impl Redis {
    pub fn new() -> Self {
        Self { server: Server::new("redis").started() }
    }

    /// One that has these lines of settings, and no log of its writes.
    pub fn with(config: &str) -> Self {
        let mut server = Server::new("redis");
        server.variables.push(("REDIS_CONFIG", config.into()));
        Self { server: server.started() }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.server.ports[0])
    }

    fn connect(&self) -> Connection {
        Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs a command, whose words have spaces between them.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        let words = Vec::from_iter(line.split(' '));
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()).unwrap()
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask::<()>(line);
    }

    /// Adds each message to its stream, under its id or `*`, in one transaction. Returns the ids.
    pub fn add(&self, entries: impl IntoIterator<Item = (String, String, Message)>) -> Vec<String> {
        let mut commands = redis::pipe();
        for (stream, id, Message { key, value, headers, .. }) in entries {
            commands.cmd("XADD").arg(stream).arg(id);
            let own = [("key".into(), key), ("payload".into(), value)];
            for (name, value) in headers.into_iter().chain(own) {
                if let Some(value) = value {
                    commands.arg(name).arg(value);
                }
            }
        }
        if commands.is_empty() {
            return Vec::new();
        }
        commands.atomic().query(&mut self.connect()).unwrap()
    }

    /// The fields of each of the stream's entries.
    pub fn entries(&self, stream: &str) -> Vec<BTreeMap<String, String>> {
        let entries: Vec<Value> = self.ask(&format!("XRANGE {stream} - +"));
        entries.into_iter().map(|entry| read::<(String, _)>(entry).1).collect()
    }

    /// A field of what `XINFO GROUPS` says of the stream's only group. None if it has no group.
    pub fn group<T: FromRedisValue>(&self, stream: &str, field: &str) -> Option<T> {
        let command = redis::cmd("XINFO").arg("GROUPS").arg(stream).clone();
        let mut groups: Vec<BTreeMap<String, Value>> = command.query(&mut self.connect()).ok()?;
        groups.pop()?.remove(field).map(read)
    }

    /// The names of the group's consumers in the stream.
    pub fn consumers(&self, stream: &str, group: &str) -> Vec<String> {
        let command = redis::cmd("XINFO").arg("CONSUMERS").arg(stream).arg(group).clone();
        let all: Vec<BTreeMap<String, Value>> =
            command.query(&mut self.connect()).unwrap_or_default();
        all.into_iter().filter_map(|mut consumer| consumer.remove("name")).map(read).collect()
    }

    /// Waits until semel has acknowledged every entry of the stream.
    #[track_caller]
    pub fn drain(&self, stream: &str) {
        let left = || {
            let after = self.group::<String>(stream, "last-delivered-id")?;
            let unread: Vec<Value> = self.ask(&format!("XRANGE {stream} ({after} + COUNT 1"));
            let [pending, consumers] =
                ["pending", "consumers"].map(|it| self.group::<usize>(stream, it));
            Some(unread.len() + pending?).filter(|_| consumers == Some(1))
        };
        eventually_eq("the entries that are not acknowledged", left, Some(0));
    }
}

fn read<T: FromRedisValue>(value: Value) -> T {
    T::from_redis_value(value).unwrap()
}
