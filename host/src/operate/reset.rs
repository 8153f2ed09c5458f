//! Makes a group forget all that it has processed, so that it rebuilds its tables from its topics.

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::task::block_in_place;

use super::{
    Progress,
    forget::StoredEvents,
    groups::{broker_of, plugin_of, require_group, topics_read},
    pause::pause_for,
    retained::Retained,
};
use crate::{
    decode::schema::Schemas,
    group::StoredGroup,
    settings::Settings,
    source::{Selection, Sources},
    store::{Store, StoredClaim},
};

const COMMAND: &str = "reset";
const RECORDS_AT_ONCE: usize = 5_000;

/// What a reset would do, or has done.
#[derive(Serialize)]
pub struct Reset {
    pub group: String,
    pub topics: Vec<String>,
    #[serde(flatten)]
    pub forgotten: StoredEvents,
    /// A sentence for each way in which the source lacks what the group applied. None if that was
    /// not checked.
    pub missing: Option<Vec<String>>,
    /// Whether `semel pause` holds the group, and so goes on holding it.
    pub stays_paused: bool,
}

impl Reset {
    /// Works out what a reset would do. Unless it is `forced`, that reads all of the source.
    pub async fn plan(
        store: &Store,
        settings: &Settings,
        group: &str,
        forced: bool,
        progress: impl Progress,
    ) -> Result<Self> {
        require_group(store, group).await?;
        let pauses = store.pauses(Some(group)).await?;
        if let Some(other) = pauses.iter().find(|it| !it.is_plain_pause() && it.command != COMMAND)
        {
            bail!("`{group}` cannot be reset: {}", other.describe_pause());
        }
        // An interrupted reset has passed the check, and deleted some of what that needs.
        let missing = match forced || pauses.iter().any(|it| it.command == COMMAND) {
            true => None,
            false => Some(find_missing(store, settings, group, &progress).await?),
        };
        Ok(Self {
            group: group.into(),
            topics: topics_read(&store.checkpoints(group).await?),
            forgotten: StoredEvents::count(store, group, progress).await?,
            missing,
            stays_paused: pauses.iter().any(|it| it.is_plain_pause()),
        })
    }

    /// Carries the plan out. The group is paused from the first deletion to the last, so an
    /// interrupted reset leaves it paused.
    pub async fn run(
        self,
        store: &Store,
        notify: impl Fn(String),
        progress: impl Progress,
    ) -> Result<Self> {
        let (group, flags) = (&*self.group, self.missing.is_none().then_some("unchecked"));
        let action = pause_for(store, COMMAND, group, flags, notify).await?;
        let forgotten =
            StoredEvents::delete(store, group, &action, self.forgotten, progress).await?;
        let mut session = store.session().await?;
        session.begin_paused(&action).await?;
        session.finish_reset(group).await?;
        session.end_pause(group, COMMAND).await?;
        session.finish_action(&action.id, &format!("forgot {}", forgotten.describe())).await?;
        let stays_paused = !session.pauses(Some(group)).await?.is_empty();
        session.commit().await?;
        Ok(Self { forgotten, stays_paused, ..self })
    }
}

/// Reads the whole source, and returns a sentence for each way in which it lacks applied events.
async fn find_missing(
    store: &Store,
    settings: &Settings,
    group: &str,
    progress: impl Progress,
) -> Result<Vec<String>> {
    let (mut retained, checkpoints) =
        (Retained::new(store, group).await?, store.checkpoints(group).await?);
    let source = Sources::new(settings)?.get(broker_of(settings, group, &checkpoints));
    block_in_place(|| source.connect())?;
    let (stored, mut missing) = (StoredGroup::new(group, store, settings), Vec::new());
    let plugin = plugin_of(group, settings)?;
    // Each topic is opened alone, as one may have been deleted.
    for topic in topics_read(&checkpoints) {
        if !plugin.subscription.reads(&topic) {
            missing.push(format!("the group has read `{topic}`, and no longer does"));
            continue;
        }
        let selection = Selection { topics: vec![topic.clone()], ..Selection::default() };
        let mut opened = match block_in_place(|| source.open(group, &selection)) {
            Ok(opened) => opened,
            Err(error) => {
                missing.push(format!("`{topic}` cannot be read: {error:#}"));
                continue;
            }
        };
        retained.note_opened(&opened);
        let total = opened.reader.remaining();
        block_in_place(|| {
            while let records @ [_, ..] = &opened.reader.next(RECORDS_AT_ONCE)?[..] {
                let mut schemas = Schemas::default();
                for record in records {
                    retained.note_record(record);
                    stored.event_id(record, &mut schemas)?.inspect(|id| retained.note_event(id, 0));
                }
                progress(total - opened.reader.remaining(), total);
            }
            anyhow::Ok(())
        })?;
    }
    let (mut count, mut example) = (0, String::new());
    let look = |claim: StoredClaim, is_lost| {
        if is_lost {
            (count, example) = (count + 1, claim.id);
        }
    };
    retained.check_claims(store, group, false, look, progress).await?;
    if count > 0 {
        missing.push(format!("{count} applied events are not in the source, such as {example}"));
    }
    missing.extend(retained.lost_without_trace().map(|partition| {
        format!("{partition} has lost records, and the guard no longer says whether they applied")
    }));
    Ok(missing)
}
