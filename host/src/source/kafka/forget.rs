//! Deletes a consumer group from Kafka, and with it the group's offsets.

use anyhow::{Result, bail};
use rdkafka::{
    admin::{AdminClient, AdminOptions},
    error::RDKafkaErrorCode,
};

use super::{Cluster, Listener, consumer::REQUEST_TIMEOUT, sign_in::SignedIn};
use crate::source::block_on;

pub fn delete_group(cluster: &Cluster, group: &str) -> Result<()> {
    let admin: SignedIn<AdminClient<_>> =
        cluster.client(&cluster.config(&[]), Listener::default())?;
    let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
    match block_on(admin.delete_groups(&[group], &options))?.pop() {
        Some(Ok(_) | Err((_, RDKafkaErrorCode::GroupIdNotFound))) | None => Ok(()),
        Some(Err((_, RDKafkaErrorCode::NonEmptyGroup))) => bail!(
            "Kafka still has a member in the group. Stop it. One that was killed stays for \
             `session.timeout.ms`, which is 45 seconds by default"
        ),
        Some(Err((_, error))) => bail!("Kafka does not delete the group: {error}"),
    }
}
