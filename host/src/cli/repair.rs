//! `semel repair`.

use anyhow::{Result, ensure};

use super::{
    consent::Consent,
    output::{progress, row_change, say, table},
    range::RangeArgs,
};
use crate::{
    model::text::{one_line, shell_word},
    operate::{
        groups::plugins_of,
        repair::{Problem, Repair, Repaired},
    },
    settings::Settings,
    store::Store,
};

#[derive(clap::Args)]
#[command(mut_arg("topic", |it| it.help("Only this topic of the group's, or those that match a pattern")))]
pub struct Args {
    #[arg(long)]
    group: String,
    /// Only the events that this plugin version applied, as `semel trace` shows it
    #[arg(long)]
    version: Option<String>,
    #[command(flatten)]
    range: RangeArgs,
    /// List at most this many changes, and as many problems
    #[arg(long, default_value_t = 100, value_name = "N")]
    limit: usize,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(
    Args { group, version, range, limit, consent }: Args,
    settings: &Settings,
) -> Result<()> {
    let store = &Store::open_used(settings).await?;
    let plugins = &plugins_of(std::slice::from_ref(&group), settings)?;
    let (plugin, version) = (&plugins[&group], version.map(|it| it.trim().to_lowercase()));
    let flags =
        version.iter().map(|it| format!(" --version {it}")).collect::<String>() + &range.describe();
    let (selection, dry_run) = (range.parse(plugin)?, consent.dry_run);
    let repair =
        Repair { store, settings, plugins, group: &group, selection, version, dry_run, limit };
    repair.check().await?;
    if !dry_run {
        let applier = repair.version.as_ref().map_or(group.clone(), |it| format!("version {it}"));
        consent.announce(&format!(
            "This will overwrite values in {} with what {} (version {}) makes of the events that \
             {applier} applied. --dry-run shows the old and the new values.",
            one_line(&plugin.subscription.tables.join(", ")),
            one_line(&plugin.file),
            plugin.version
        ))?;
        consent.ask()?;
    }
    let repaired = repair.run(&flags, progress()).await?;
    repaired.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    if !consent.json {
        print_lists(&repaired)?;
    }
    let summary = summary(&repaired, dry_run);
    if dry_run && !consent.json {
        say(&summary)?;
    }
    consent.conclude(&repaired, &summary)?;
    ensure!(
        repaired.not_repaired == 0,
        "{} rows or events are not repaired, as that cannot be proven safe. `semel reset {}` \
         rebuilds the tables instead",
        repaired.not_repaired,
        shell_word(&group)
    );
    Ok(())
}

fn print_lists(Repaired { changes, problems, .. }: &Repaired) -> Result<()> {
    if !changes.is_empty() {
        let rows = changes.iter().map(|it| vec![it.table.clone(), it.key.clone(), row_change(it)]);
        say(format!("{}\n", table(&["first changes", "row", ""], rows)))?;
    }
    if !problems.is_empty() {
        let row = |Problem { table, key, column, event_id, reason }: &Problem| {
            let what = Vec::from_iter(table.iter().chain(column).map(String::as_str)).join(".");
            let (what, which) =
                event_id.as_ref().map_or((what, key.as_ref()), |id| ("event".into(), Some(id)));
            vec![what, which.cloned().unwrap_or_default(), reason.clone()]
        };
        say(format!("{}\n", table(&["not repaired", "", "reason"], problems.iter().map(row))))?;
    }
    Ok(())
}

fn summary(repaired: &Repaired, dry_run: bool) -> String {
    let Repaired { records, rows_checked, rows_changed, rows_removed, columns, .. } = repaired;
    let counts = columns.iter().flat_map(|(table, counts)| {
        counts.iter().map(move |(column, count)| format!("{table}.{column} in {count}"))
    });
    let counts = Some(Vec::from_iter(counts).join(", ")).filter(|it| !it.is_empty());
    let removed =
        (*rows_removed > 0).then(|| format!(" {rows_removed} deleted rows stay deleted."));
    one_line(&format!(
        "Read {records} records, and checked {rows_checked} rows.{} {} {rows_changed} rows{}.",
        removed.unwrap_or_default(),
        if dry_run { "Would change" } else { "Changed" },
        counts.map(|counts| format!(": {counts}")).unwrap_or_default(),
    ))
    .into()
}
