//! A host on the embedded broker and a new SQLite file, which prints the rows as they change.

mod presence;
mod view;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use tokio::sync::watch::Receiver;

use super::{
    files::{self, Schema},
    output::say,
    run::stop_on_signal,
};
use crate::{
    handler::Deployment,
    host::Host,
    settings::{Secret, Settings},
    source::kafka::EmbeddedBroker,
    store::Store,
};
use presence::{Claim, Presence};
pub use presence::{use_broker, use_database};

const USUAL_SCHEMA: &str = "schema.sql";

#[derive(clap::Args)]
pub struct Args {
    /// SQL that creates the plugins' tables; may be repeated [default: schema.sql, if there is one
    /// and no --database]
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
}

/// `borrow` says that --database was given. A database in the settings is not for experiments.
pub async fn run(mut args: Args, mut settings: Settings, borrow: bool) -> Result<()> {
    if args.schema.is_empty() && !borrow && fs::exists(USUAL_SCHEMA)? {
        args.schema.push(USUAL_SCHEMA.into());
    }
    let schema = Schema::read(&args.schema)?;
    let stop = stop_on_signal()?;
    let claim = Claim::take()?;
    let broker = EmbeddedBroker::start()?;
    settings.brokers = broker.address();
    settings.kafka.clear();
    let own_database = if borrow { None } else { Some(claim.new_database()?) };
    if let Some(url) = &own_database {
        settings.database = Secret::new(url);
    }
    fs::create_dir_all(&settings.plugins)
        .with_context(|| format!("cannot create {}", settings.plugins.display()))?;

    let store = Store::open(&settings).await?;
    for (file, sql) in &schema.0 {
        let on_postgres = settings.database.expose().starts_with("postgres");
        store.run_script(sql).await.map_err(|fault| files::failure(file, &fault, on_postgres))?;
    }
    claim.announce(&Presence { brokers: settings.brokers.clone(), database: own_database })?;
    say(format!(
        "Broker    {}\nDatabase  {}\nPlugins   {}\n\n\
         In another terminal: semel send --topic TOPIC events.jsonl",
        settings.brokers,
        store.describe(),
        settings.plugins.display()
    ))?;

    let Some(host) = stop.run_until_cancelled(Host::start(settings)).await else { return Ok(()) };
    let host = host?;
    host.address()
        .iter()
        .try_for_each(|address| say(format!("The page is at http://{address}/")))?;
    let view = view::follow(host.store().clone(), host.deployment(), host.reports());
    let mut deployment = host.deployment();
    let beside_host = async {
        let _stop_host_too = stop.drop_guard_ref();
        tokio::select! {
            () = create_topics(&broker, &mut deployment) => Ok(()),
            () = stop.cancelled() => Ok(()),
            result = view => result,
        }
    };
    tokio::join!(biased; beside_host, host.run(stop.clone())).0
}

/// Or a group would wait for its topics, and find them only seconds after the first send.
async fn create_topics(broker: &EmbeddedBroker, deployment: &mut Receiver<Deployment>) {
    loop {
        for plugin in deployment.borrow_and_update().plugins.values() {
            for topic in &plugin.subscription.topics {
                // It fails where the topic exists.
                broker.create_topic(topic, 1).ok();
            }
        }
        if deployment.changed().await.is_err() {
            return;
        }
    }
}
