//! `semel reset`.

use anyhow::{Result, bail};

use super::{
    consent::Consent,
    output::{progress, say_json},
};
use crate::{
    model::text::{one_line, shell_word},
    operate::reset::Reset,
    settings::Settings,
    store::Store,
};

#[derive(clap::Args)]
pub struct Args {
    group: String,
    /// Do not check that the source still has all that the group applied
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(Args { group, force, consent }: Args, settings: &Settings) -> Result<()> {
    let store = Store::open_used(settings).await?;
    let mut reset = Reset::plan(&store, settings, &group, force, progress()).await?;
    let name = shell_word(&group);
    consent.announce(&format!(
        "{group} will forget {}, and read its topics from the start: {}.\n\
         Your tables are left alone. To rebuild them, run `semel pause {name}` and empty them first.",
        reset.forgotten.describe(),
        one_line(&reset.topics.join(", "))
    ))?;
    if let Some(missing @ [_, ..]) = reset.missing.as_deref() {
        if consent.json {
            say_json(&reset)?;
        }
        bail!(
            "nothing is changed, as the source cannot rebuild all that `{group}` applied: {}. To \
             reset it anyway, add --force",
            one_line(&missing.join("; "))
        );
    }
    if consent.ask()? {
        reset = reset.run(&store, |line| eprintln!("{line}"), progress()).await?;
    }
    let next = match reset.stays_paused {
        true => format!("It starts again after `semel resume {name}`"),
        false => "Its hosts read its topics from the start".into(),
    };
    let forgotten = reset.forgotten.describe();
    consent.conclude(
        &reset,
        &format!("{group} has forgotten {forgotten}. Your tables are as they were. {next}."),
    )
}
