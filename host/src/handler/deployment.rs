//! Decides which version of which file runs as each group.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::{
    Plugin, Runtime,
    folder::{Folder, Loaded},
    subscription::Groups,
};

#[derive(Clone, Default)]
pub struct Deployment {
    /// By group.
    pub plugins: BTreeMap<String, Arc<Plugin>>,
    /// Why a file's present content does not run, by file. An older version of it may.
    pub refused: BTreeMap<String, String>,
}

/// Loads the folder once.
pub fn scan(runtime: &Runtime, folder: &Path, groups: &Groups) -> anyhow::Result<Deployment> {
    let mut folder = Folder::new(runtime.clone(), folder.to_owned(), groups.clone());
    folder.refresh()?;
    Ok(Deployment::default().advance(&folder, &|_| Ok(())))
}

pub type Check<'a> = dyn Fn(&Plugin) -> anyhow::Result<()> + 'a;

impl Deployment {
    /// What should run now, given what runs and what the folder holds.
    pub(super) fn advance(&self, folder: &Folder, check: &Check) -> Self {
        let mut next = Self { plugins: self.plugins.clone(), refused: BTreeMap::new() };
        next.plugins.retain(|_, plugin| folder.files.contains_key(&plugin.file));

        // By stem, so that orders.wasm wins a free group against orders-old.wasm.
        let mut files: Vec<_> = folder.files.iter().collect();
        files.sort_by_key(|&(file, _)| Path::new(file).file_stem());
        // One file may give up a group that an earlier one asked for: then go round again.
        loop {
            let mut released = false;
            for (file, loaded) in &files {
                released |= next.admit(file, loaded, check);
            }
            if !released {
                break;
            }
        }

        for (group, settings) in &folder.groups {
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

    /// Takes in what a file offers. Returns whether the file gave up a group.
    fn admit(&mut self, file: &str, loaded: &Loaded, check: &Check) -> bool {
        let mut faults = loaded.faults.clone();
        for plugin in &loaded.plugins {
            let group = &plugin.subscription.group;
            match self.plugins.get(group) {
                Some(running) if running.file != file => faults.push(format!(
                    "{file} asks for the group `{group}`, which {} already runs. Remove one of \
                     the two files, or give it another group",
                    running.file
                )),
                Some(running) if running.version == plugin.version => {}
                _ => match check(plugin) {
                    Ok(()) => drop(self.plugins.insert(group.clone(), Arc::clone(plugin))),
                    Err(error) => {
                        faults.push(format!("{file} cannot run as the group `{group}`: {error:#}"));
                    }
                },
            }
        }
        if !faults.is_empty() {
            self.refused.insert(file.to_owned(), faults.join("\n"));
            return false;
        }

        self.refused.remove(file);
        let is_offered = |group: &str| loaded.plugins.iter().any(|p| p.subscription.group == group);
        let before = self.plugins.len();
        self.plugins.retain(|group, plugin| plugin.file != file || is_offered(group));
        self.plugins.len() < before
    }
}
