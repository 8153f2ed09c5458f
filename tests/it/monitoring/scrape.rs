//! Reads a running host's metrics, and waits for the values that a test expects.

use std::{
    collections::BTreeMap,
    io::{Read, Write},
    net::TcpStream,
};

use crate::support::{Host, eventually, eventually_eq};

/// A host, and the address that it has logged.
pub struct Watched {
    pub host: Host,
    pub address: String,
    group: String,
}

impl Watched {
    pub fn new(host: Host, group: &str) -> Self {
        let address = || {
            let log = host.log();
            Some(log.split_once("listening on http://")?.1.split_once(['"', '\n'])?.0.to_owned())
        };
        eventually("the host to listen", || address().is_some());
        Self { address: address().unwrap(), host, group: group.into() }
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(&self.address).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.address).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// Each series, without the prefix, quotes and the label of the world's group:
    /// `events_total{outcome=dead}`.
    pub fn scrape(&self) -> BTreeMap<String, f64> {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200);
        let own = format!("group={}", self.group);
        let sample = |line: &str| {
            let (series, value) = line.strip_prefix("semel_")?.rsplit_once(' ')?;
            let series = series.replace('"', "").replace(&format!("{own},"), "").replace(&own, "");
            Some((series.replace("{}", ""), value.parse().unwrap()))
        };
        text.lines().filter_map(sample).collect()
    }

    /// Waits until one scrape has all these values.
    #[track_caller]
    pub fn expect(&self, expected: &[(&str, u32)]) {
        let seen = || {
            let scrape = self.scrape();
            expected.iter().map(|(name, _)| (*name, scrape.get(*name).copied())).collect::<Vec<_>>()
        };
        let expected = expected.iter().map(|(name, value)| (*name, Some(f64::from(*value))));
        eventually_eq("the metrics", seen, expected.collect::<Vec<_>>());
    }

    /// Applied, duplicate, skipped, waiting and dead.
    #[track_caller]
    pub fn expect_outcomes(&self, metric: &str, counts: [u32; 5]) {
        let names = ["applied", "duplicate", "skipped", "waiting", "dead"];
        self.expect_each(names.map(|name| format!("{metric}{{outcome={name}}}")), counts);
    }

    /// Redeliveries, resends, and those after a replay and an import.
    #[track_caller]
    pub fn expect_duplicates(&self, counts: [u32; 4]) {
        let names = ["redelivery", "resend", "replay", "import"];
        self.expect_each(names.map(|name| format!("duplicates_total{{cause={name}}}")), counts);
    }

    #[track_caller]
    fn expect_each<const N: usize>(&self, series: [String; N], counts: [u32; N]) {
        self.expect(&series.iter().map(String::as_str).zip(counts).collect::<Vec<_>>());
    }
}
