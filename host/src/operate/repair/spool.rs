//! Sorts writes by row in temporary files, so that a repair holds only some of them in memory.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Seek, Write},
};

use anyhow::{Context, Result};

use crate::store::repair::RecordWrite;

const RECORDS_IN_BUCKET: u64 = 100_000;
const MAX_BUCKETS: u64 = 256;
const NO_ROOM: &str = "cannot write a temporary file. Set TMPDIR to a folder with more room";

/// The writes that have not been taken yet. All writes to one row are in the same bucket.
pub struct Spool {
    /// A file for each bucket. The files have no names, so nothing is left of them after a crash.
    buckets: Vec<BufWriter<File>>,
}

impl Spool {
    pub fn new(records: u64) -> Result<Self> {
        let count = records.div_ceil(RECORDS_IN_BUCKET).clamp(1, MAX_BUCKETS);
        let buckets = (0..count).map(|_| tempfile::tempfile().map(BufWriter::new));
        Ok(Self { buckets: buckets.collect::<Result<_, _>>().context(NO_ROOM)? })
    }

    pub fn buckets(&self) -> usize {
        self.buckets.len()
    }

    pub fn push(&mut self, write: &RecordWrite) -> Result<()> {
        let bucket = (write.write.row % self.buckets.len() as u128) as usize;
        serde_json::to_writer(&mut self.buckets[bucket], write).context(NO_ROOM)
    }

    /// Takes the writes of a bucket, in the order in which they were pushed.
    pub fn take(&mut self, bucket: usize) -> Result<Vec<RecordWrite>> {
        self.buckets[bucket].flush().context(NO_ROOM)?;
        let mut file = self.buckets[bucket].get_ref();
        file.rewind()?;
        let writes = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        let writes = writes.collect::<Result<_, _>>()?;
        file.set_len(0)?;
        file.rewind()?;
        Ok(writes)
    }
}
