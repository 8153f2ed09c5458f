//! Checks that the manual's links lead somewhere, and that the README lists every page.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::support::repository;

/// The Markdown files in a folder and below it.
fn pages(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let below = |path: PathBuf| if path.is_dir() { pages(&path) } else { vec![path] };
    entries.flat_map(below).filter(|path| path.extension().is_some_and(|it| it == "md")).collect()
}

/// A page's text without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The targets of a page's links, except those to websites.
fn links(page: &Path) -> Vec<String> {
    let text = prose(page);
    let targets = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
    targets.filter(|target| !target.contains("://")).map(Into::into).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let mut anchor = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        anchor.retain(|c| c.is_alphanumeric() || c == '-' || c == '_');
        anchor
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let readmes = ["README.md", "bench/README.md"].map(repository);
    let mut broken = Vec::new();
    for page in pages(&repository("docs")).iter().chain(&readmes) {
        for link in links(page) {
            let (path, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if path.is_empty() { page.clone() } else { page.with_file_name(path) };
            let has_anchor = || anchor.is_empty() || anchors(&target).iter().any(|it| it == anchor);
            if !(target.exists() && has_anchor()) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn readme_links_to_every_page() {
    let linked: Vec<_> = links(&repository("README.md")).iter().map(|it| repository(it)).collect();
    let pages = pages(&repository("docs"));
    assert!(pages.len() > 20);
    for page in pages {
        assert!(linked.contains(&page), "the README does not list {}", page.display());
    }
}
