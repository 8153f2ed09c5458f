//! A lane's next batch, which grows piece by piece until the committer takes it.

use std::{mem, sync::Mutex};

use tokio::sync::Notify;

use super::batch::Batch;
use crate::pipeline::BATCH_BYTES;

/// The hand-over between the two tasks of a lane. Its limits hold back the handler.
#[derive(Default)]
pub struct PendingBatch {
    next: Mutex<Next>,
    filled: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct Next {
    batch: Batch,
    bytes: usize,
}

/// How much more a batch may take.
pub struct Room {
    pub entries: usize,
    pub bytes: usize,
}

impl PendingBatch {
    /// Waits until the batch is below its limits.
    pub async fn room(&self, batch_size: usize) -> Room {
        loop {
            {
                let Next { batch, bytes } = &*self.next.lock().unwrap();
                if batch.len() < batch_size && *bytes < BATCH_BYTES {
                    return Room { entries: batch_size - batch.len(), bytes: BATCH_BYTES - bytes };
                }
            }
            tracing::debug!("the next batch is full, and waits for the database");
            self.emptied.notified().await;
        }
    }

    pub fn add(&self, piece: Batch) {
        let mut next = self.next.lock().unwrap();
        next.bytes += piece.size();
        next.batch.append(piece);
        self.filled.notify_one();
    }

    /// Takes the whole batch, once it has an entry. Nothing is lost if the wait is cancelled.
    pub async fn take(&self) -> Batch {
        loop {
            let Next { batch, .. } = mem::take(&mut *self.next.lock().unwrap());
            if !batch.is_done() {
                self.emptied.notify_one();
                return batch;
            }
            self.filled.notified().await;
        }
    }
}
