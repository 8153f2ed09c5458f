//! `semel dev`: a host on the embedded broker and a new SQLite file. This file starts it, `view.rs`
//! prints the rows as they change, and `lock.rs` lets other commands find it.

mod lock;
mod view;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::{files::read_schema, output::say, run::stop_on_signal};
use crate::{
    host::{Host, SettingsSource, dev},
    settings::{Secret, Settings},
};
use lock::{Addresses, DevLock};
pub use lock::{has_database, use_broker, use_database};

const DEFAULT_SCHEMA: &str = "schema.sql";

#[derive(clap::Args)]
pub struct Args {
    /// SQL that creates the plugins' tables; may be repeated [default: schema.sql, if there is one
    /// and no --database]
    #[arg(long, value_name = "FILE")]
    schema: Vec<PathBuf>,
}

/// Runs the host until a signal. `use_database` says that --database was given, as a database in the
/// settings is not for trials.
pub async fn run(
    mut args: Args,
    mut settings: Settings,
    mut source: SettingsSource,
    use_database: bool,
) -> Result<()> {
    if args.schema.is_empty() && !use_database && fs::exists(DEFAULT_SCHEMA)? {
        args.schema.push(DEFAULT_SCHEMA.into());
    }
    let schema = read_schema(&args.schema)?;
    let stop = stop_on_signal()?;
    let lock = DevLock::acquire()?;
    let broker = dev::start_broker()?;
    let own_database = if use_database { None } else { Some(lock.new_database()?) };
    let (address, url) = (broker.address(), own_database.clone());
    source.adjust = Box::new(move |settings| {
        dev::use_broker(settings, &address);
        url.iter().for_each(|url| settings.database = Secret::new(url));
    });
    (source.adjust)(&mut settings);
    fs::create_dir_all(&settings.plugins)
        .with_context(|| format!("cannot create {}", settings.plugins.display()))?;

    let database = schema.create(&settings).await?;
    lock.announce(&Addresses { brokers: settings.brokers.clone(), database: own_database })?;
    say(format!(
        "Broker    {}\nDatabase  {database}\nPlugins   {}\n\n\
         In another terminal: semel send --topic TOPIC events.jsonl",
        settings.brokers,
        settings.plugins.display()
    ))?;

    let Some(host) = stop.run_until_cancelled(Host::start(settings, Some(source))).await else {
        return Ok(());
    };
    let host = host?;
    if let Some(address) = host.address() {
        say(format!("The page is at http://{address}/"))?;
    }
    let view = view::follow(host.store().clone(), host.deployment(), host.reports());
    let topics = dev::create_topics(&broker, host.deployment());
    let beside_host = async {
        let _stop_host_too = stop.drop_guard_ref();
        tokio::select! {
            () = topics => Ok(()),
            () = stop.cancelled() => Ok(()),
            result = view => result,
        }
    };
    tokio::join!(biased; beside_host, host.run(stop.clone())).0
}
