//! Where records come from.
//!
//! A source hands out [`Record`]s, in order within each partition, and takes acknowledgements back.
//! The rest of the host consumes only through the traits in this file, so start here. (The relay,
//! `send`, `dev` and `demo` produce, through `publisher.rs` or directly.) Every method of a source
//! may block, and is called inside the Tokio runtime, through `block_in_place` or `spawn_blocking`.
//!
//! - [`Source`] reads a range of records, for `replay`, `verify` and `test`. Kafka (`kafka/`), Redis
//!   Streams (`redis/`) and an event file (`file.rs`) implement it.
//! - [`LiveSource`] also feeds a running group. `docs/contributing.md` says how to add one.
//! - [`Subscriber`] and [`GroupStore`] are what a source needs in return. `group/` implements both.

mod assignment;
mod file;
pub mod kafka;
mod pruning;
mod publisher;
pub mod redis;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize},
    },
    time::Duration,
};

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;

pub use assignment::Assignment;
pub use file::EventFile;
pub use pruning::{Horizon, resume_partition};
pub use publisher::{Publisher, Run, SendError};

use crate::{
    logging::OngoingError,
    model::{Checkpoint, Checkpoints, Cursor, GuardRow, Partition, Range, Record},
    settings::{BadSettings, Broker, Settings, Start},
};

/// [`Reader::next`] stops once its records hold this much.
const READ_BYTES: usize = 8 << 20;

/// The sources that the settings name. None connects to anything until it is used.
#[derive(Clone)]
pub struct Sources {
    cluster: Arc<kafka::Cluster>,
    streams: Arc<redis::Streams>,
}

impl Sources {
    pub fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let (cluster, streams) = (kafka::Cluster::new(settings)?, redis::Streams::new(settings)?);
        Ok(Self { cluster: Arc::new(cluster), streams: Arc::new(streams) })
    }

    pub fn get(&self, broker: Broker) -> Arc<dyn LiveSource> {
        match broker {
            Broker::Kafka => self.cluster.clone(),
            Broker::Redis => self.streams.clone(),
        }
    }

    /// Connects to each of these once. Returns the most servers that any of them has.
    pub fn connect(&self, brokers: impl IntoIterator<Item = Broker>) -> Result<usize> {
        let mut distinct = BTreeSet::from_iter(brokers).into_iter();
        distinct.try_fold(0, |most, broker| Ok(self.get(broker).connect()?.max(most)))
    }
}

/// Something that holds records which can be read again.
pub trait Source: Send + Sync {
    /// Opens the selected records for reading. That does not disturb the running group.
    fn open(&self, group: &str, selection: &Selection) -> Result<Opened>;

    /// Fails if a replay of the ranges could apply an event twice, as its guard row was pruned.
    fn refuse_if_pruned(&self, store: &dyn GroupStore, ranges: &[Range]) -> Result<()>;
}

/// A source that goes on receiving records, and shares its partitions among the hosts of a group.
pub trait LiveSource: Source {
    /// Waits for a first answer, for at most `startup_timeout`. Returns the number of its servers.
    fn connect(&self) -> Result<usize>;

    /// Prepares the loop that feeds a group. It hands the subscriber the records of this host's
    /// partitions, passes on what their [`Assignment`]s acknowledge, and reports the lag.
    fn subscribe(
        &self,
        store: Arc<dyn GroupStore>,
        subscriber: Arc<dyn Subscriber>,
    ) -> Result<PollLoop>;

    /// Works out which guard rows of this age can be pruned, given what may still be delivered.
    fn horizon(
        &self,
        store: &dyn GroupStore,
        checkpoints: Checkpoints,
        age: Duration,
    ) -> Result<Horizon>;

    /// Returns a test of whether a record of these ranges may have lost its guard row to pruning.
    fn unguarded(&self, store: &dyn GroupStore, ranges: &[Range]) -> Result<RecordFilter>;

    /// Deletes the source's own note of how far the group has read these topics. Fails while the
    /// source counts a host as reading them.
    fn forget(&self, group: &str, topics: &[String]) -> Result<()>;
}

/// A loop that needs a thread of its own. It runs until its subscriber is closed, or until an error
/// that only a new subscription can get past.
pub type PollLoop = Box<dyn FnOnce() -> Result<()> + Send>;
pub type RecordFilter = Box<dyn Fn(&Record) -> bool + Send + Sync>;

/// Which records to read. A file has no partitions to choose from, and is always read whole.
#[derive(Default)]
pub struct Selection {
    /// Names and patterns.
    pub topics: Vec<String>,
    /// Only the partition with this number, in each topic.
    pub partition: Option<i32>,
    pub start: Option<Bound>,
    /// The first record that is left out.
    pub end: Option<Bound>,
}

/// An end of a [`Selection`], which holds for each of its partitions.
#[derive(Clone, Copy, Debug)]
pub enum Bound {
    Cursor(Cursor),
    /// The first record whose timestamp is at or after this.
    Time(Timestamp),
}

impl Bound {
    /// The end that still includes the record at this cursor. A time stays as it is.
    pub fn after_cursor(self) -> Self {
        if let Self::Cursor(last) = self { Self::Cursor(last.successor()) } else { self }
    }
}

/// The result of [`Source::open`].
pub struct Opened {
    pub reader: Box<dyn Reader>,
    /// What the reader will read of each partition.
    pub ranges: Vec<Range>,
    /// A sentence for each part of the selection that the source does not have.
    pub warnings: Vec<String>,
    /// The partitions that have lost their first records.
    pub trimmed: Vec<Partition>,
}

/// Reads selected records once, from first to last.
pub trait Reader: Send + Sync {
    /// The next records, at most `most`, in order within each partition. Empty at the end.
    fn next(&mut self, most: usize) -> Result<Vec<Arc<Record>>>;

    /// An upper bound on the number of records still to come.
    fn remaining(&self) -> u64;

    /// Skips to where an interrupted replay stopped, with `done` records read and these ranges left.
    fn resume(&mut self, done: usize, left: &[Range]);

    /// All the records that are left.
    fn read_all(&mut self) -> Result<Vec<Arc<Record>>> {
        let mut all = Vec::new();
        while let records @ [_, ..] = &self.next(usize::MAX)?[..] {
            all.extend_from_slice(records);
        }
        Ok(all)
    }
}

/// A running group, as its source sees it.
pub trait Subscriber: Send + Sync {
    /// The names and patterns of the topics to read. They change when the plugin is reloaded.
    fn topics(&self) -> Vec<String>;

    /// Where to begin in a partition that the group has never read.
    fn start(&self) -> Start;

    /// The lanes that an [`Assignment`] can name.
    fn lanes(&self) -> std::ops::Range<usize>;

    /// Takes a partition's next record. The source holds none for the group between the cursor
    /// `follows` and this one, so the commit can check that the checkpoint has not gone back.
    fn push(&self, assignment: &Arc<Assignment>, record: Arc<Record>, follows: Cursor);

    /// Waits until there is room for another record. Returns false if there is none by the timeout.
    fn wait_for_room(&self, timeout: Duration) -> bool;

    /// Waits until the group has no transaction open, or the timeout has passed.
    fn wait_for_commits(&self, timeout: Duration);

    /// Whether the group has stopped. The source then passes on the last acknowledgements, and leaves.
    fn is_closed(&self) -> bool;

    fn status(&self) -> &SourceStatus;
}

/// What a source reports about one group in this host.
#[derive(Default)]
pub struct SourceStatus {
    /// Why some of the group's records cannot be read.
    pub error: OngoingError,
    /// Whether the source has yet to say which partitions are this host's.
    pub is_joining: AtomicBool,
    /// How many partitions are being read.
    pub partitions: AtomicUsize,
    /// Roughly how many of their records have no outcome yet. None while that is not known.
    pub lag: Mutex<Option<u64>>,
}

/// What the database holds for one group. A source compares it with its own state, to notice that
/// either was restored.
#[async_trait]
pub trait GroupStore: Send + Sync {
    /// The group's name.
    fn group(&self) -> &str;

    async fn checkpoints(&self) -> Result<Checkpoints>;

    async fn checkpoint(&self, partition: &Partition) -> Result<Option<Checkpoint>>;

    /// Adds the checkpoints of unread partitions, except where another host has been first.
    async fn start_checkpoints(&self, new: &Checkpoints) -> Result<()>;

    /// Sets a checkpoint. Returns false if it has moved since it was read as `previous`.
    async fn replace_checkpoint(
        &self,
        partition: &Partition,
        previous: Option<&Checkpoint>,
        new: &Checkpoint,
    ) -> Result<bool>;

    /// Moves a checkpoint past a range that holds no record for the group. Returns false if the
    /// checkpoint lies before the range, or belongs to another log.
    async fn advance_checkpoint(&self, range: &Range, log_id: Option<&str>) -> Result<bool>;

    /// The id under which the guard holds the record's event. It may block to fetch a schema.
    fn claim_id(&self, record: &Record) -> Result<String>;

    /// The guard rows that exist for these ids, by id.
    async fn guard_rows(&self, ids: &[String]) -> Result<BTreeMap<String, GuardRow>>;

    async fn record_incident(&self, message: &str) -> Result<()>;
}

/// Stores and logs an incident of a partition.
async fn report_incident(store: &dyn GroupStore, partition: &Partition, text: &str) -> Result<()> {
    let message = format!("{partition}: {text}");
    store.record_incident(&message).await?;
    tracing::warn!("{message}");
    Ok(())
}

/// Waits for a [`GroupStore`] call, on a thread that may block.
fn block_on<T>(call: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(call)
}
