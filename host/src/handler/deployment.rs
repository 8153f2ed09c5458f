//! Decides which version of which file runs as each group.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Arc,
};

use anyhow::{anyhow, bail};

use super::{
    Plugin, Runtime,
    folder::{Folder, LoadedFile},
    subscription::Groups,
};
use crate::{model::text::shell_word, settings::GroupSettings};

/// The plugins that a host should be running, and the files that it refuses.
#[derive(Clone, Default)]
pub struct Deployment {
    /// The plugins, by the name of their group.
    pub plugins: BTreeMap<String, Arc<Plugin>>,
    /// Why each refused file's present content does not run. An older version of it may still run.
    pub refused: BTreeMap<String, String>,
    /// How often the settings have changed, so that a host can pair these plugins with the rest.
    pub revision: u64,
}

/// Loads the plugins folder once, for a command that does not follow it.
pub fn scan(runtime: &Runtime, folder: &Path, groups: &Groups) -> anyhow::Result<Deployment> {
    let mut folder = Folder::new(runtime.clone(), folder.to_owned(), groups.clone());
    folder.refresh()?;
    Ok(Deployment::default().updated(&folder, &|_| Ok(())))
}

/// The name under which a mirror is refused, as it has no file.
pub fn section_of(group: &str) -> String {
    format!("[groups.{group}]")
}

/// A further test that a plugin must pass before it runs, such as that its tables exist.
pub type PluginCheck = dyn Fn(&Plugin) -> anyhow::Result<()> + Send;

impl Deployment {
    /// The deployment that follows this one, given what the folder holds now.
    pub(super) fn updated(&self, folder: &Folder, check: &PluginCheck) -> Self {
        let mut next = Self { refused: BTreeMap::new(), ..self.clone() };
        next.plugins
            .retain(|_, plugin| plugin.is_mirror() || folder.files.contains_key(&plugin.file));

        // Files are sorted by stem, so that orders.wasm wins a free group against orders-old.wasm.
        let mut files: Vec<_> = folder.files.iter().collect();
        files.sort_by_key(|&(file, _)| Path::new(file).file_stem());
        // A file may give up a group that an earlier file asked for, which takes another pass.
        loop {
            let mut released = false;
            for (file, loaded) in &files {
                released |= next.admit(file, loaded, check);
            }
            if !released {
                break;
            }
        }

        for (group, settings) in &*folder.groups {
            if settings.mirror.is_some() && !next.plugins.contains_key(group) {
                next.admit_mirror(group, settings, check);
            }
            if let Some(file) = &settings.plugin
                && !folder.files.contains_key(file)
            {
                let reason = format!(
                    "{file} is not in {}, but [groups.{group}] names it. Put it there, or correct \
                     `plugin`",
                    folder.path.display()
                );
                next.refused.insert(file.clone(), reason);
            }
        }
        next
    }

    /// The deployment under the folder's new settings. Fails if they would stop a running group by
    /// refusing its plugin, as opposed to leaving it out.
    pub(super) fn reconfigured(
        &self,
        folder: &Folder,
        check: &PluginCheck,
    ) -> anyhow::Result<Self> {
        let mut kept = Self { revision: self.revision + 1, ..Self::default() };
        let mut failed = BTreeSet::new();
        // A running version is not always the one in the folder, which may be refused.
        for (group, old) in &self.plugins {
            match old.with_settings(&folder.groups) {
                Ok(None) => {}
                Ok(Some(new)) if check(&new).is_ok() => {
                    drop(kept.plugins.insert(group.clone(), Arc::new(new)))
                }
                _ => drop(failed.insert(group)),
            }
        }
        let next = kept.updated(folder, check);
        for (group, old) in self.plugins.iter().filter(|(it, _)| !next.plugins.contains_key(*it)) {
            let named = folder.groups.get(group).and_then(|settings| settings.plugin.as_ref());
            let refusal =
                [named, failed.contains(group).then_some(&old.file), Some(&section_of(group))]
                    .into_iter()
                    .find_map(|name| next.refused.get(name?));
            if let Some(refusal) = refusal {
                bail!("they would stop the group `{group}`: {refusal}");
            }
        }
        Ok(next)
    }

    /// Adds the mirror as this group, or records why it is refused, under its section's name.
    fn admit_mirror(&mut self, group: &str, settings: &GroupSettings, check: &PluginCheck) {
        let checked = Plugin::mirror(group, settings).and_then(|plugin| {
            check(&plugin).map_err(|error| {
                anyhow!(
                    "the mirror cannot run as the group `{group}`: {error:#}. `semel ddl --group \
                     {}` prints the SQL that its topics need",
                    shell_word(group)
                )
            })?;
            Ok(plugin)
        });
        match checked {
            Ok(plugin) => drop(self.plugins.insert(group.into(), Arc::new(plugin))),
            Err(error) => drop(self.refused.insert(section_of(group), error.to_string())),
        }
    }

    /// Adds a file's plugins, or records why it is refused. Returns whether it gave up a group.
    fn admit(&mut self, file: &str, loaded: &LoadedFile, check: &PluginCheck) -> bool {
        let mut errors = loaded.errors.clone();
        for plugin in &loaded.plugins {
            let group = &plugin.subscription.group;
            match self.plugins.get(group) {
                Some(running) if running.file != file => errors.push(format!(
                    "{file} asks for the group `{group}`, which {} already runs. Remove one of \
                     the two files, or give it another group",
                    running.file
                )),
                Some(running) if running.version == plugin.version => {}
                _ => match check(plugin) {
                    Ok(()) => drop(self.plugins.insert(group.clone(), Arc::clone(plugin))),
                    Err(error) => {
                        errors.push(format!("{file} cannot run as the group `{group}`: {error:#}"));
                    }
                },
            }
        }
        if !errors.is_empty() {
            self.refused.insert(file.to_owned(), errors.join("\n"));
            return false;
        }

        self.refused.remove(file);
        let is_offered = |group: &str| loaded.plugins.iter().any(|p| p.subscription.group == group);
        let before = self.plugins.len();
        self.plugins.retain(|group, plugin| plugin.file != file || is_offered(group));
        self.plugins.len() < before
    }
}
