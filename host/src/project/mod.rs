//! Handler projects: `semel new` writes one, and `semel build` turns its folder into a plugin.
//!
//! Start with [`Project`]. `sdk.rs` writes the SDK into a project, and `toolchain/` runs each
//! language's toolchain. A new project's own files are in `templates/`.

mod contract;
mod files;
mod generated;
mod sdk;
mod toolchain;

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use include_dir::{Dir, include_dir};

pub use generated::create_ignored;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/host/src/project/templates");

const NAME_LIMIT: usize = 64;

/// A language that semel has an SDK for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    Javascript,
    Go,
    C,
}

impl Language {
    pub const ALL: [Self; 5] = [Self::Rust, Self::Python, Self::Javascript, Self::Go, Self::C];

    /// The language's name on the command line, which is also that of its SDK's folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Javascript => "javascript",
            Self::Go => "go",
            Self::C => "c",
        }
    }

    /// The files by which a project in this language is recognised.
    fn markers(self) -> &'static [&'static str] {
        match self {
            Self::Rust => &["Cargo.toml"],
            Self::Python => &["handler.py"],
            Self::Javascript => &["handler.js", "handler.ts"],
            Self::Go => &["go.mod"],
            Self::C => &["handler.c"],
        }
    }
}

/// A folder that holds one handler's source.
pub struct Project {
    folder: PathBuf,
    language: Language,
}

impl Project {
    /// Writes a working project into `folder`, whose last part names it and its group.
    pub fn create(folder: &Path, language: Language) -> Result<Self> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.chars().all(is_plain)
                && name.len() <= NAME_LIMIT,
            "`{}` cannot name a project. Start with a letter, and use at most {NAME_LIMIT} letters, \
             digits, `-` and `_`.",
            folder.display()
        );
        ensure!(
            !folder.exists() || fs::read_dir(folder).is_ok_and(|mut files| files.next().is_none()),
            "{} already exists. Choose another name, or empty the folder.",
            folder.display()
        );

        let mut sources = files::Files::new();
        for part in ["common", language.name()] {
            let templates = TEMPLATES.get_dir(part).expect("every language has its templates");
            sources.extend(files::embedded(templates));
        }
        for contents in sources.values_mut() {
            *contents = str::from_utf8(contents)?.replace("{{name}}", &name).into();
        }
        files::write(folder, &sources)?;

        let project = Self { folder: folder.canonicalize()?, language };
        project.write_sdk()?;
        Ok(project)
    }

    /// Opens an existing project, and recognises its language by its files.
    pub fn open(folder: &Path) -> Result<Self> {
        let shown = folder.display();
        let folder = folder.canonicalize().with_context(|| {
            format!("cannot open {shown}. Start a project with `semel new NAME --lang LANGUAGE`")
        })?;
        let markers = Language::ALL
            .iter()
            .flat_map(|&language| language.markers().iter().map(move |&marker| (marker, language)));
        let found: Vec<_> =
            markers.clone().filter(|found| folder.join(found.0).is_file()).collect();
        match found[..] {
            [(_, Language::Rust)] => {
                toolchain::rust::target(&folder)?;
                Ok(Self { folder, language: Language::Rust })
            }
            [(_, language)] => Ok(Self { folder, language }),
            [] => bail!(
                "{shown} is no handler project: it has none of {}. Name the project's folder, or \
                 start one with `semel new NAME --lang LANGUAGE`.",
                markers.map(|found| found.0).collect::<Vec<_>>().join(", ")
            ),
            [(one, _), (another, _), ..] => bail!(
                "{shown} holds both {one} and {another}. Give each handler a folder of its own."
            ),
        }
    }

    /// Brings the contract and the SDK in the project's `.semel` folder up to date.
    pub fn write_sdk(&self) -> Result<()> {
        sdk::update(&self.folder, self.language).map(drop)
    }

    /// The component's file name: the folder's name, or its parent's for a folder such as
    /// `orders/rust`.
    pub fn plugin_file(&self) -> String {
        let mut names = self.folder.iter().rev().map(|name| name.to_string_lossy());
        let name = names.find(|name| *name != self.language.name()).unwrap_or_default();
        format!("{name}.wasm")
    }

    /// Builds the component and puts it at `destination` in one step, so that a running host
    /// never sees half of it. Returns its size.
    pub fn build(&self, destination: &Path) -> Result<usize> {
        ensure!(
            may_replace(destination),
            "{} is no WebAssembly file, so it is not replaced. Move it away, or name another \
             folder with --plugins",
            destination.display()
        );
        let component = toolchain::component(&self.folder, self.language)?;
        replace(destination, &component)
            .with_context(|| format!("cannot write {}", destination.display()))?;
        Ok(component.len())
    }
}

/// Whether the path is free, or holds what may be an earlier build, whole or cut short.
fn may_replace(destination: &Path) -> bool {
    const MAGIC: &[u8] = b"\0asm";
    let mut start = Vec::new();
    let read = |file: fs::File| file.take(MAGIC.len() as u64).read_to_end(&mut start);
    !destination.exists()
        || (fs::File::open(destination).and_then(read).is_ok() && MAGIC.starts_with(&start))
}

fn replace(destination: &Path, contents: &[u8]) -> Result<()> {
    let destination = std::path::absolute(destination)?;
    let folder = destination.parent().context("it is no file name")?;
    fs::create_dir_all(folder)?;
    // The host may run as another user. The umask still applies.
    let readable = fs::Permissions::from_mode(0o666);
    let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(folder)?;
    file.write_all(contents)?;
    file.as_file().sync_all()?;
    file.persist(destination).map_err(|failure| failure.error)?;
    Ok(())
}
