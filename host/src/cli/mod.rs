//! The command line, and the only user of clap. Arguments come in, and text or JSON goes out.
//!
//! Each command has a file that declares its flags, calls `operate/`, `host/` or `project/`, and
//! prints the result. Start with `execute` below. Doc comments on flags and commands are the help.

mod build;
mod check;
mod completions;
mod consent;
mod ddl;
mod dead;
mod demo;
mod dev;
mod erase;
mod files;
mod input;
mod new;
mod outbox;
mod output;
mod pause;
mod prune;
mod range;
mod relay;
mod repair;
mod replay;
mod reset;
mod resume;
mod retire;
mod run;
mod send;
mod skip;
mod status;
mod test;
mod time;
mod trace;
mod verify;

use std::{io, path::PathBuf, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::{Args, Parser, Subcommand};

use crate::{
    handler::THREAD_STACK,
    host::SettingsSource,
    logging,
    settings::{BadSettings, Loader, Override},
    store::Store,
};

/// An idempotent Kafka consumer: WebAssembly handlers, applied to a database exactly once.
#[derive(Parser)]
#[command(name = "semel", version)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: Command,
}

#[derive(Args)]
#[command(next_help_heading = "Settings")]
struct Global {
    /// The settings file [default: semel.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE", env = "SEMEL_CONFIG")]
    config: Option<PathBuf>,
    /// Kafka's addresses, with commas between them [default: localhost:9092]
    #[arg(long, global = true, value_name = "HOST:PORT")]
    brokers: Option<String>,
    /// postgres://USER@HOST/NAME or sqlite:FILE [default: sqlite:semel.db]
    #[arg(long, global = true, value_name = "URL")]
    database: Option<String>,
    /// The folder of handlers [default: plugins]
    #[arg(long, global = true, value_name = "DIR")]
    plugins: Option<String>,
    /// Where run, relay and dev serve HTTP, or "off" [default: 127.0.0.1:7363]
    #[arg(long, global = true, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Any other setting, as in --set groups.order-service.isolation=batch
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the whole story on an embedded broker and SQLite, then exit
    Demo(demo::Args),
    /// Run every plugin in the folder as a consumer group
    Run,
    /// Publish the outbox table to Kafka or Redis
    Relay(relay::Args),
    /// Create the outbox table, or list, retry or discard its failed rows
    #[command(subcommand)]
    Outbox(outbox::Command),
    /// Start a handler project
    New(new::Args),
    /// Build a handler project into the plugins folder
    Build(build::Args),
    /// Run the plugins on an embedded broker and SQLite, and show the rows as they change
    Dev(dev::Args),
    /// Produce a file of events, to `dev` if that is running here
    Send(send::Args),
    /// Show what a component subscribes to, or why it cannot run
    Check(check::Args),
    /// Run a file of events through a component, and show or check the rows
    Test(test::Args),
    /// Print the SQL that creates the tables and columns which a mirror's topics need
    Ddl(ddl::Args),
    /// Show each group's state, plugin version, lag, outcomes and last error, and the outbox
    Status(status::Args),
    /// Show what became of one event, in each group and in the outbox
    Trace(trace::Args),
    /// List, show, retry or discard dead letters
    #[command(subcommand)]
    Dead(dead::Command),
    /// Stop a group on all hosts, and return once none is writing for it
    Pause(pause::Args),
    /// Let a paused group go on
    Resume(resume::Args),
    /// Make a dead letter of the event at which a partition is blocked
    Skip(skip::Args),
    /// Run a range of a group's topics, or a file of events, through its plugin again
    Replay(replay::Args),
    /// List the events of a range that have no outcome in the database
    Verify(verify::Args),
    /// Correct what a group's applied events wrote, with today's handler
    Repair(repair::Args),
    /// Make a group forget what it has processed, and read its topics from the start
    Reset(reset::Args),
    /// Remove a stopped group's rows and offsets
    Retire(retire::Args),
    /// Remove a record key and its records from semel's own tables
    Erase(erase::Args),
    /// Delete old guard rows and published outbox rows
    Prune(prune::Args),
    /// Create or upgrade the host's own tables, as `run` does when it starts
    Migrate,
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

pub fn main() -> ExitCode {
    // If librdkafka initialised OpenSSL, it would be freed at exit while threads still use it.
    openssl_sys::init();
    let Err(error) = execute(Cli::parse()) else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    logging::print_fatal_error(&error);
    ExitCode::from(if error.is::<BadSettings>() { 2 } else { 1 })
}

fn execute(Cli { global, command }: Cli) -> Result<()> {
    // A shell runs this as it starts, in any folder, so no setting may get in its way.
    if let Command::Completions(args) = &command {
        return completions::run(args);
    }
    let _failpoints = fail::FailScenario::setup();
    let loader = global.loader().map_err(BadSettings)?;
    let given = loader.read().map_err(BadSettings)?;
    let mut settings = given.settings().map_err(BadSettings)?;
    let source = SettingsSource { loader, given, adjust: Box::new(|_| ()), hangups: None };
    let use_database = global.database.is_some();
    match command {
        Command::Dev(_) if global.brokers.is_some() => {
            let problem = anyhow!("`semel dev` has its own broker. For --brokers, use `semel run`");
            return Err(BadSettings(problem).into());
        }
        Command::Reset(_) | Command::Retire(_) | Command::Repair(_)
            if !global.gives("database") && dev::has_database() =>
        {
            let problem = anyhow!(
                "`semel dev` runs here, and this command does not work on its database. To use the \
                 one in your settings, add --config or --database"
            );
            return Err(BadSettings(problem).into());
        }
        Command::Status(_)
        | Command::Trace(_)
        | Command::Outbox(_)
        | Command::Dead(_)
        | Command::Skip(_)
        | Command::Pause(_)
        | Command::Erase(_)
        | Command::Resume(_)
            if !global.gives("database") =>
        {
            dev::use_database(&mut settings)
        }
        _ => {}
    }
    let sends_to_dev = matches!(command, Command::Send(_))
        && !global.gives("brokers")
        && dev::use_broker(&mut settings);
    // A command that runs a host or tries a handler logs as it goes. The others print a result.
    let authoring = matches!(command, Command::Dev(_) | Command::Test(_));
    let logs = authoring || matches!(command, Command::Run | Command::Relay(_));
    let filter = settings.log.get_or_insert_with(|| if logs { "info" } else { "error" }.into());
    logging::start(filter, settings.log_format, authoring)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(THREAD_STACK)
        .build()?;
    let result = runtime.block_on(async {
        match command {
            Command::Demo(args) => demo::run(args).await,
            Command::Run => run::run(settings, source).await,
            Command::Relay(args) => relay::run(args, settings, source).await,
            Command::Outbox(command) => outbox::run(command, &settings).await,
            Command::New(args) => new::run(args, &settings),
            Command::Build(args) => build::run(args, &settings),
            Command::Dev(args) => dev::run(args, settings, source, use_database).await,
            Command::Send(args) => send::run(args, settings, sends_to_dev).await,
            Command::Check(args) => check::run(args, &settings, use_database).await,
            Command::Test(args) => test::run(args, &settings, use_database).await,
            Command::Ddl(args) => ddl::run(args, &settings).await,
            Command::Status(args) => status::run(args, &settings).await,
            Command::Trace(args) => trace::run(args, &settings).await,
            Command::Dead(command) => dead::run(command, &settings).await,
            Command::Pause(args) => pause::run(args, &settings).await,
            Command::Resume(args) => resume::run(args, &settings).await,
            Command::Skip(args) => skip::run(args, &settings).await,
            Command::Replay(args) => replay::run(args, &settings).await,
            Command::Verify(args) => verify::run(args, &settings).await,
            Command::Repair(args) => repair::run(args, &settings).await,
            Command::Reset(args) => reset::run(args, &settings).await,
            Command::Retire(args) => retire::run(args, &settings).await,
            Command::Erase(args) => erase::run(args, &settings).await,
            Command::Prune(args) => prune::run(args, &settings).await,
            // Opening the store migrates it.
            Command::Migrate => Store::open(&settings).await.map(drop),
            Command::Completions(_) => unreachable!("it needs no settings"),
        }
    });
    // A compile or a handler may still be at work, and has nothing to save.
    runtime.shutdown_background();
    result
}

impl Global {
    /// Whether this command line or its environment, rather than a file, gives the setting.
    fn gives(&self, setting: &str) -> bool {
        let flag = if setting == "brokers" { &self.brokers } else { &self.database };
        flag.is_some()
            || self.config.is_some()
            || self.set.iter().any(|text| text.parse().is_ok_and(|it: Override| it.sets(setting)))
            || ["", "__FILE", "__ENV"].iter().any(|suffix| {
                std::env::var_os(format!("SEMEL_{}{suffix}", setting.to_uppercase())).is_some()
            })
    }

    fn loader(&self) -> Result<Loader> {
        let mut flags =
            self.set.iter().map(|text| text.parse()).collect::<Result<Vec<Override>>>()?;
        for (key, value) in [
            ("brokers", &self.brokers),
            ("database", &self.database),
            ("plugins", &self.plugins),
            ("listen", &self.listen),
        ] {
            flags.extend(value.as_deref().map(|value| Override::flag(key, value)));
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        Ok(Loader { file: self.config.clone(), variables: variables.collect(), flags })
    }
}
