//! Reads ranges of streams, without touching any consumer group.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    Streams,
    entry::{Entry, EntryId, PageSize},
    stream::Stream,
};
use crate::{
    model::{Cursor, Partition, Range, Record},
    redis_client::RedisConnection,
    settings::BadSettings,
    source::{Bound, Opened, READ_BYTES, Reader, Selection, block_on},
};

/// Reads one range after another.
struct RangeReader {
    source: Streams,
    group: String,
    redis: RedisConnection,
    ranges: VecDeque<Range>,
    /// The entries of the streams, less those that were read. Redis cannot count a range.
    remaining: u64,
    page: PageSize,
    /// Where each stream began that is read whole. A range that starts there is read from whatever
    /// entry is first when its turn comes. One that was resumed elsewhere must not skip any.
    beginnings: BTreeMap<Partition, Cursor>,
}

/// Turns a selection into ranges, and makes ready to read them.
pub async fn open(source: &Streams, group: &str, selection: &Selection) -> Result<Opened> {
    if let Some(number) = selection.partition.filter(|number| *number != 0) {
        let problem = anyhow!("a stream has no partition {number}. Leave out --partition");
        return Err(BadSettings(problem).into());
    }
    let mut redis = source.server.connection();
    let (mut ranges, mut warnings, mut remaining) = (Vec::new(), Vec::new(), 0);
    let mut trimmed = Vec::new();
    for key in &selection.topics {
        let stream = Stream::new(source, group, "", key);
        let state = stream.inspect(&mut redis).await?;
        let state = state.with_context(|| format!("Redis has no stream `{key}`. Check `redis`"))?;
        let first = state.first.map_or(state.end, EntryId::floor);
        if matches!(selection.start, Some(Bound::Cursor(start)) if start < first)
            && state.added > state.length
        {
            warnings.push(format!("`{key}` no longer has entries before {first}"));
        }
        let cursor = |bound| match bound {
            Bound::Cursor(cursor) => Cursor::clamp(cursor, first, state.end),
            Bound::Time(time) => EntryId::first_at(time).clamp(first, state.end),
        };
        let (start, end) =
            (selection.start.map_or(first, cursor), selection.end.map_or(state.end, cursor));
        ranges.push(Range { partition: stream.partition(), start, end });
        trimmed.extend((state.added > state.length).then(|| stream.partition()));
        remaining += state.length;
    }
    let whole = ranges.iter().filter(|_| selection.start.is_none());
    let reader = RangeReader {
        source: source.clone(),
        group: group.into(),
        redis,
        ranges: ranges.clone().into(),
        remaining,
        page: PageSize::new(),
        beginnings: whole.map(|range| (range.partition.clone(), range.start)).collect(),
    };
    Ok(Opened { reader: Box::new(reader), ranges, warnings, trimmed })
}

impl RangeReader {
    /// Reads the next entries of the first range, or drops that range if it is finished.
    async fn read_page(&mut self, most: usize) -> Result<Vec<Record>> {
        let Some(Range { partition, start, end }) =
            self.ranges.pop_front().filter(|range| range.start < range.end)
        else {
            return Ok(Vec::new());
        };
        let stream = Stream::new(&self.source, &self.group, "", &partition.topic);
        let (most, mut commands) = (most.min(self.page.per_stream(1)), redis::pipe());
        // An entry at or before the range's start shows that no trimming has reached the range.
        commands.add_command(stream.range(&(start..end), most));
        commands.add_command(stream.range(&(EntryId::start()..start.successor()), 1));
        let (page, earlier): (Vec<Entry>, Vec<Entry>) = self.redis.query_all(&commands).await?;
        ensure!(
            self.beginnings.get(&partition) == Some(&start) || !earlier.is_empty(),
            "`{}` was trimmed up to {start} or further before that was read. Begin later with --from",
            stream.key
        );
        self.page.note(&page, page.len() == most);
        self.remaining = self.remaining.saturating_sub(page.len() as u64);
        if let Some(last) = page.last().filter(|_| page.len() == most) {
            self.ranges.push_front(Range { partition, start: last.id.next(), end });
        }
        page.into_iter().map(|entry| stream.layout.record(&stream.key, entry)).collect()
    }
}

impl Reader for RangeReader {
    fn next(&mut self, most: usize) -> Result<Vec<Arc<Record>>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < most && bytes < READ_BYTES && !self.ranges.is_empty() {
            let page = block_on(self.read_page(most - records.len()))?;
            bytes += page.iter().map(Record::size).sum::<usize>();
            records.extend(page.into_iter().map(Arc::new));
        }
        Ok(records)
    }

    fn remaining(&self) -> u64 {
        if self.ranges.is_empty() { 0 } else { self.remaining }
    }

    fn resume(&mut self, _: usize, left: &[Range]) {
        self.ranges = left.iter().cloned().collect();
    }
}
