//! Gathers the evidence for a placement, and acts on it. It blocks on Kafka and the database, so
//! it runs beside the polling thread.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Result, ensure};
use tokio::runtime::Handle;

use super::{
    Group,
    lease::Lease,
    placement::{Evidence, Placement},
};
use crate::kafka::{Committed, Consumer, Partition};

/// A partition that needs a lease.
#[derive(Clone)]
pub struct Request {
    pub partition: Partition,
    /// How far the last lease had come, if the partition has been ours since.
    pub reached: Option<i64>,
    pub fell_back_to: Option<i64>,
}

pub struct Placer {
    pub group: Arc<Group>,
    pub consumer: Arc<Consumer>,
    pub runtime: Handle,
}

impl Placer {
    pub fn place(&self, requests: &[Request]) -> Result<Vec<Lease>> {
        let Group { name, store, .. } = &*self.group;
        let partitions: Vec<_> = requests.iter().map(|request| &request.partition).collect();
        let committed = self.consumer.committed(&partitions)?;
        let mut stored = self.runtime.block_on(store.positions(name))?;
        let topic_ids = self.topic_ids(partitions.iter().map(|partition| &*partition.topic))?;
        let (mut leases, mut moved) = (Vec::new(), Vec::new());
        for (Request { partition, reached, fell_back_to }, committed) in
            requests.iter().zip(committed)
        {
            let topic_id = &topic_ids[&*partition.topic];
            // Kafka's offset trails the last lease by up to a second.
            let up_to_date = |committed: Committed| match (reached, committed.began) {
                (Some(reached), Some(_)) => Committed { offset: *reached, ..committed },
                _ => committed,
            };
            let evidence = Evidence {
                committed: committed.map(up_to_date),
                stored: stored.remove(&(partition.topic.to_string(), partition.number)),
                topic_id: topic_id.clone(),
                watermarks: self.consumer.watermarks(partition)?,
                fell_back_to: *fell_back_to,
                start: self.group.plugin().settings.start,
            };
            let Placement { offset, began, is_new, incidents } = evidence.weigh();
            for incident in incidents {
                let message = format!("{partition}: {incident}");
                self.runtime.block_on(store.record_incident(name, &message))?;
                tracing::warn!("{message}");
            }
            // The database first: an offset that bears the mark must never be ahead of it.
            if is_new {
                let (place, position) =
                    ((&*partition.topic, partition.number), (offset, topic_id.as_deref()));
                let was_set = self.runtime.block_on(store.set_position(
                    name,
                    place,
                    evidence.stored.as_ref(),
                    position,
                ))?;
                ensure!(was_set, "another host is still at work on {partition}");
                moved.push((partition, Committed { offset, began: Some(began) }));
            }
            leases.push(Lease::new(partition.clone(), topic_id.clone(), began, offset));
        }
        self.consumer.commit_offsets(moved)?;
        Ok(leases)
    }

    /// Ends the leases that a restore or a recreated topic has overtaken. A busy group would
    /// notice a restore at its next commit, but an idle one would not.
    pub fn audit(&self, leases: &[Arc<Lease>]) -> Result<()> {
        let settled: Vec<i64> = leases.iter().map(|lease| lease.settled()).collect();
        let stored = self.runtime.block_on(self.group.store.positions(&self.group.name))?;
        let topic_ids = self.topic_ids(leases.iter().map(|lease| &*lease.partition.topic))?;
        for (lease, settled) in leases.iter().zip(settled) {
            let Partition { topic, number } = &lease.partition;
            let is_behind = stored
                .get(&(topic.to_string(), *number))
                .is_none_or(|stored| stored.next_offset < settled);
            if is_behind || topic_ids[&**topic] != lease.topic_id {
                lease.end();
            }
        }
        // A topic that does not exist is a reason to wait, and to say so.
        let plugin = self.group.plugin();
        let topics = plugin.subscription.topics.iter().map(String::as_str);
        self.topic_ids(topics.filter(|topic| !topic_ids.contains_key(topic))).map(drop)
    }

    fn topic_ids<'a>(
        &self,
        topics: impl Iterator<Item = &'a str>,
    ) -> Result<BTreeMap<&'a str, Option<String>>> {
        BTreeSet::from_iter(topics)
            .into_iter()
            .map(|topic| Ok((topic, self.consumer.topic_id(topic)?)))
            .collect()
    }
}
