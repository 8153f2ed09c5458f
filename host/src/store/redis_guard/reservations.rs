//! One transaction's reservations in Redis.

use std::{collections::BTreeSet, time::Duration};

use foldhash::HashMap;
use jiff::Timestamp;

use super::{Holder, RedisGuard, key_prefix, newest_key, outage};
use crate::{
    model::Micros,
    store::{
        GroupContext, Item,
        database::{Claim, DbError, NewBatch, Session},
        writer::Abort,
    },
};

/// How long an id is reserved that gets a claim in the database too. That only has to keep other
/// batches away until the claim is committed.
const BESIDE_CLAIM: Duration = Duration::from_mins(10);

/// What an open transaction needs to reserve ids.
#[derive(Clone, Copy)]
pub struct Reservations<'a> {
    pub guard: &'a RedisGuard,
    /// Whether an id that is processed gets no claim in the database, so that only Redis knows it.
    pub replace_claims: bool,
}

impl Reservations<'_> {
    /// Reserves these distinct ids, once in a transaction. Returns those that are duplicates, each by
    /// the index of its item, with the hash of its first payload. A dry run only looks them up.
    pub async fn reserve(
        &self,
        session: &mut dyn Session,
        context: &GroupContext<'_>,
        items: &[Item],
        claims: &[Claim<'_>],
    ) -> Result<HashMap<usize, i64>, Abort> {
        if session.state().is_dry_run {
            let ids = Vec::from_iter(claims.iter().map(|claim| &*claim.id));
            let found = self.guard.look_up(session, context.group, ids.into_iter()).await?;
            let hashes =
                claims.iter().zip(found).filter_map(|(claim, found)| Some((claim.index, found?.1)));
            return Ok(hashes.collect());
        }
        let (now, random) = (Timestamp::now(), uuid::Uuid::new_v4().as_u64_pair());
        let ttl = if self.replace_claims { context.settings.guard_ttl } else { BESIDE_CLAIM };
        let batch = NewBatch {
            // Each half of a UUID has some fixed bits.
            token: (random.0 ^ random.1) as i64,
            began_at: now.as_microsecond(),
            needed_until: self.replace_claims.then(|| now + ttl),
        };
        let newest = session.insert_batch(context, &batch, items).await?;
        let request = Request { group: context.group, items, batch, newest, ttl };

        let (mut wanted, mut aborted) = (Vec::from_iter(claims), BTreeSet::new());
        let mut duplicates = HashMap::default();
        loop {
            let held = self.try_once(&request, &wanted, &aborted).await?;
            let tokens = BTreeSet::from_iter(held.iter().map(|(_, holder)| holder.token));
            session.abort_batches(context.group, &tokens).await?;
            let committed = session.committed_batches(&tokens).await?;
            wanted.clear();
            for (claim, Holder { token, payload_hash }) in held {
                if committed.contains_key(&token) {
                    duplicates.insert(claim.index, payload_hash);
                } else {
                    aborted.insert(token);
                    wanted.push(claim);
                }
            }
            if wanted.is_empty() {
                return Ok(duplicates);
            }
        }
    }

    /// Reserves the ids that are free or held by an aborted batch, and returns the others.
    async fn try_once<'c, 'id>(
        &self,
        Request { group, items, batch, newest, ttl }: &Request<'_>,
        claims: &[&'c Claim<'id>],
        aborted: &BTreeSet<i64>,
    ) -> Result<Vec<(&'c Claim<'id>, Holder)>, Abort> {
        let (mut command, mut key) = (redis::cmd("EVAL"), key_prefix(group));
        command.arg(include_str!("reserve.lua")).arg(claims.len() + 1).arg(newest_key(group));
        let (prefix_length, mut hashes) = (key.len(), Vec::with_capacity(8 * claims.len()));
        for claim in claims {
            key.replace_range(prefix_length.., &claim.id);
            command.arg(&key);
            hashes.extend(items[claim.index].payload_hash.to_be_bytes());
        }
        command.arg(newest).arg(batch.began_at).arg(ttl.as_millis() as u64);
        command.arg(&batch.token.to_be_bytes()[..]).arg(&hashes[..]);
        for token in aborted {
            command.arg(&token.to_be_bytes()[..]);
        }
        let held: Option<Vec<(usize, Vec<u8>)>> =
            self.guard.redis.lock().await.query(&command).await.map_err(outage)?;
        let held = held.ok_or(Abort::RedisLostIds { newest: *newest })?.into_iter();
        held.map(|(index, value)| Ok((claims[index], Holder::parse(&value)?))).collect()
    }

    /// Frees the ids of waiting or dead events that give up their claims.
    pub async fn release(
        &self,
        session: &mut dyn Session,
        group: &str,
        ids: &[&str],
    ) -> Result<(), DbError> {
        if ids.is_empty() || session.state().is_dry_run {
            return Ok(());
        }
        let keys = Vec::from_iter(ids.iter().map(|id| key_prefix(group) + id));
        self.guard.redis.lock().await.query(redis::cmd("DEL").arg(keys)).await.map_err(outage)
    }
}

/// What stays the same in each of a batch's calls to Redis.
struct Request<'a> {
    group: &'a str,
    items: &'a [Item],
    batch: NewBatch,
    /// When the newest committed batch began, which Redis must know of.
    newest: Micros,
    ttl: Duration,
}
