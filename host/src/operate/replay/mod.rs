//! Runs past events through a group's pipeline again, beside the live group. A range of the source
//! or an event file comes in, and counts and examples of the outcomes go out.
//!
//! Start with [`Replayer::run`], which begins a replay or resumes one. `batches.rs` then reads and
//! commits the records, and `early.rs` runs again those that had to wait. `mirror.rs` keeps a
//! mirror's rows from ending in an older state.

mod batches;
mod early;
mod effects;
mod mirror;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::block_in_place;

pub use effects::Effects;

use super::{Progress, groups::has_ids_in_redis};
use crate::{
    group::StoredGroup,
    handler::Plugin,
    settings::Settings,
    source::{EventFile, Selection, Source, Sources},
    store::{Replay, Store},
};

/// After how many events a dry run rolls back, so that it never locks the group's rows for long.
pub const DRY_RUN_WINDOW: usize = 10_000;

/// How a replay runs.
pub struct Options {
    /// Whether to run events again that have been processed.
    pub force: bool,
    pub dry_run: bool,
    /// Whether to start afresh even if the same replay was interrupted.
    pub restart: bool,
    /// The most events a second.
    pub rate: Option<u32>,
}

/// Where a replay's records come from.
pub enum Input {
    Range(Selection),
    File(EventFile),
}

/// One replay, with its counts so far.
pub struct Replayer<'a> {
    settings: &'a Settings,
    store: &'a Store,
    plugin: &'a Arc<Plugin>,
    options: Options,
    replay: Replay,
    effects: Effects,
}

impl<'a> Replayer<'a> {
    /// Prepares a replay. Fails if the plugin cannot write its tables.
    pub async fn new(
        store: &'a Store,
        settings: &'a Settings,
        plugin: &'a Arc<Plugin>,
        options: Options,
    ) -> Result<Self> {
        store.check_tables(&plugin.subscription.tables).await?;
        let replay = Replay::new(options.force, options.dry_run);
        Ok(Self { settings, store, plugin, options, replay, effects: Effects::default() })
    }

    /// Runs the input to its end. If a replay with the same `request` was interrupted, this goes on
    /// from its checkpoint. `notify` gets the lines that an operator should see before it begins.
    pub async fn run(
        mut self,
        input: Input,
        request: &str,
        notify: impl Fn(String),
        progress: impl Progress,
    ) -> Result<(Replay, Effects)> {
        let (store, plugin) = (self.store, self.plugin);
        let group = &plugin.subscription.group;
        let Options { dry_run, restart, .. } = self.options;
        if self.plugin.is_mirror() {
            self.refuse_older_states(&input).await?;
        }
        let is_for_mirror = self.plugin.is_mirror() && matches!(input, Input::Range(_));
        let (source, selection) = input.into_source(self.settings, plugin)?;
        let mut opened = block_in_place(|| source.open(group, &selection))?;
        opened.warnings.iter().for_each(|warning| notify(format!("warning: {warning}")));

        if has_ids_in_redis(store, self.settings, group).await? {
            notify(format!(
                "warning: `{group}` has ids in Redis, which forgets. Every record that the group has \
                 passed therefore counts as pruned, and only --force runs it again"
            ));
        }

        let interrupted = store.unfinished_replay(group, request).await?;
        let is_new = interrupted.is_none() || dry_run || restart;
        if let Some(run) = interrupted.filter(|_| !is_new) {
            (self.replay.id, self.replay.tally, opened.ranges) = run;
            let (id, done) = (&self.replay.id, self.replay.tally.records());
            opened.reader.resume(done as usize, &opened.ranges);
            notify(format!("Run {id} was interrupted after {done} records, and goes on."));
        }
        if is_for_mirror {
            opened = self.open_for_mirror(&*source, &selection, &opened.ranges, !is_new).await?;
        }
        if !self.replay.force {
            let stored = StoredGroup::new(group, store, self.settings);
            block_in_place(|| source.refuse_if_pruned(&stored, &opened.ranges))?;
        }
        if dry_run {
            self.run_batches(&mut *opened.reader, progress).await?;
            return Ok((self.replay, self.effects));
        }

        if is_new {
            store.start_replay(&self.replay.id, group, request, &opened.ranges).await?;
        }
        let ran = match is_for_mirror {
            true => self.run_for_mirror(&*source, &selection, opened, request, progress).await,
            false => self.run_batches(&mut *opened.reader, progress).await,
        };
        ran.with_context(|| {
            format!("run {} is interrupted, and the same command makes it go on", self.replay.id)
        })?;
        store.finish_replay(&self.replay).await?;
        Ok((self.replay, self.effects))
    }
}

impl Input {
    pub(super) fn into_source(
        self,
        settings: &Settings,
        plugin: &Plugin,
    ) -> Result<(Arc<dyn Source>, Selection)> {
        Ok(match self {
            Self::Range(selection) => {
                (Sources::new(settings)?.get(plugin.settings.source), selection)
            }
            Self::File(file) => (Arc::new(file), Selection::default()),
        })
    }
}
