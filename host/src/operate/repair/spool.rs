//! Sorts writes by row in temporary files, so that a repair holds only a share of them in memory.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Seek, Write},
};

use anyhow::{Context, Result};

use crate::store::repair::RecordWrite;

const RECORDS_IN_SHARE: u64 = 100_000;
const MAX_SHARES: u64 = 256;
const NO_ROOM: &str = "cannot write a temporary file. Set TMPDIR to a folder with more room";

/// The writes that have not been taken yet. All writes to one row are in the same share.
pub struct Spool {
    /// The files have no names, so nothing is left of them after a crash.
    shares: Vec<BufWriter<File>>,
}

impl Spool {
    pub fn new(records: u64) -> Result<Self> {
        let count = records.div_ceil(RECORDS_IN_SHARE).clamp(1, MAX_SHARES);
        let shares = (0..count).map(|_| tempfile::tempfile().map(BufWriter::new));
        Ok(Self { shares: shares.collect::<Result<_, _>>().context(NO_ROOM)? })
    }

    pub fn shares(&self) -> usize {
        self.shares.len()
    }

    pub fn push(&mut self, write: &RecordWrite) -> Result<()> {
        let share = (write.write.row % self.shares.len() as u128) as usize;
        serde_json::to_writer(&mut self.shares[share], write).context(NO_ROOM)
    }

    /// Takes the writes of a share, in the order in which they were pushed.
    pub fn take(&mut self, share: usize) -> Result<Vec<RecordWrite>> {
        self.shares[share].flush().context(NO_ROOM)?;
        let mut file = self.shares[share].get_ref();
        file.rewind()?;
        let writes = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        let writes = writes.collect::<Result<_, _>>()?;
        file.set_len(0)?;
        file.rewind()?;
        Ok(writes)
    }
}
