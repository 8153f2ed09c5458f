//! The rules for the layout of `host/src`, which `docs/architecture.md` explains.

use std::{fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};

use crate::support::repository;

/// The top-level modules. Each may import only from those before it.
#[rustfmt::skip]
const ORDER: [&str; 19] = [
    "model", "backoff", "settings", "logging", "http_client", "redis_client", "source", "decode",
    "registry", "handler", "store", "pipeline", "group", "outbox", "operate", "http", "host",
    "project", "cli",
];

/// Names of libraries and of their parts, with the only folders that may use them.
const OWNERS: [(&[&str], &[&str]); 12] = [
    (&["rdkafka"], &["source/kafka/"]),
    (&["wasmtime", "wasmtime_wasi", "wasm_encoder"], &["handler/wasm/"]),
    (&["wasmparser"], &["handler/wasm/", "project/toolchain/"]),
    (&["ureq"], &["http_client.rs"]),
    (&["protox", "prost_reflect"], &["decode/schema/protobuf/"]),
    (&["sqlx"], &["store/"]),
    (&["Postgres", "PgConnection", "PgRow", "PgArguments"], &["store/postgres/"]),
    (&["Sqlite", "SqliteConnection", "SqliteRow", "SqliteArguments"], &["store/sqlite/"]),
    (&["rmp"], &["source/redis/"]),
    (&["axum", "prometheus_client"], &["http/"]),
    (&["wit_component", "wit_bindgen_core", "wit_bindgen_c", "wit_bindgen_go"], &["project/"]),
    (&["clap", "clap_complete", "comfy_table", "indicatif"], &["cli/"]),
];

/// The modules behind a seam, with the only paths that may name them.
const BEHIND_SEAMS: [(&str, &[&str]); 5] = [
    // Those outside `source/` produce records, or run the embedded broker. None of them consumes.
    ("kafka", &["source/", "outbox/", "operate/send.rs", "host/demo.rs", "host/dev.rs"]),
    // This is both the library and the source.
    ("redis", &["redis_client.rs", "source/", "store/redis_guard/", "operate/send.rs"]),
    ("wasm", &["handler/"]),
    ("postgres", &["store/postgres/", "store/database/mod.rs"]),
    ("sqlite", &["store/sqlite/", "store/database/mod.rs"]),
];

/// The files that may contain `unsafe`.
const UNSAFE: [&str; 7] = [
    "main.rs",
    "source/kafka/embedded.rs",
    "source/kafka/native.rs",
    "source/kafka/publisher.rs",
    "source/kafka/sign_in/renewal.rs",
    "handler/wasm/cache.rs",
    "handler/wasm/snapshot/memory.rs",
];

/// Kafka's own ideas. No name outside `source/kafka/` contains one.
const KAFKA_WORDS: [&str; 4] = ["offset", "watermark", "rebalance", "leaderepoch"];

/// Where an offset is one in memory or from UTC.
const OTHER_OFFSETS: [&str; 6] = [
    "handler/wasm/",
    "decode/",
    "model/iso8601.rs",
    "store/values/",
    "store/postgres/outbox.rs",
    "project/toolchain/python.rs",
];

#[test]
fn source_keeps_to_the_rules() {
    let files = host_files();
    let broken: Vec<_> = files.iter().flat_map(|(path, code)| broken_rules(path, code)).collect();
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    for listed in UNSAFE {
        let needs_it = |(path, code): &(String, String)| path == listed && code.contains("unsafe");
        assert!(files.iter().any(needs_it), "{listed} needs no `unsafe`. Take it off the list");
    }
}

#[test]
fn every_file_begins_by_saying_what_it_is_for() {
    let mut files = host_files();
    files.retain(|(_, code)| !code.starts_with("//! "));
    assert_eq!(Vec::from_iter(files.iter().map(|(path, _)| path)), [""; 0]);
}

#[test]
fn each_kind_of_breach_is_found() {
    for (path, code, expected) in [
        ("store/a.rs", "use crate::group::Group;", "imports `group`"),
        ("store/a.rs", "use crate::{model::{A, b::C}, cli::D};", "imports `cli`"),
        ("store/a/b.rs", "fn f() { super::super::super::http::g() }", "imports `http`"),
        ("store/mod.rs", "use super::{model, http};", "imports `http`"),
        ("new/mod.rs", "", "no folder of the layout"),
        ("group/a.rs", "fn f() { log!(rdkafka::version()) }", "uses `rdkafka`"),
        ("store/writer/a.rs", "use sqlx::Postgres;", "uses `Postgres`"),
        ("store/writer/a.rs", "use crate::store::sqlite::Pool;", "names `sqlite`"),
        ("group/a.rs", "use crate::source::kafka::Reader;", "names `kafka`"),
        ("group/a.rs", "unsafe fn f() {}", "contains `unsafe`"),
        ("group/a.rs", "struct A { leader_epoch: i32 }", "names `leader_epoch`"),
        ("cli/a.rs", "struct NextOffset;", "names `NextOffset`"),
    ] {
        let broken = broken_rules(path, code);
        assert!(matches!(&broken[..], [only] if only.contains(expected)), "{code}: {broken:?}");
    }
    let sound =
        "use {super::group, crate::model::{cli, A}}; /* unsafe */ const B: &str = \"sqlx\";";
    assert_eq!(broken_rules("decode/a.rs", sound), [""; 0]);
}

/// Says which rules the file at this path in `host/src` breaks.
fn broken_rules(path: &str, code: &str) -> Vec<String> {
    let tokens = flatten(code.parse().unwrap());
    let is_in = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let mut broken = Vec::new();
    if !["lib.rs", "main.rs"].contains(&path) {
        let rank = |module: &str| ORDER.iter().position(|it| *it == module);
        let Some(own) = rank(path.split(['/', '.']).next().unwrap()) else {
            return vec![format!("{path} is in no folder of the layout")];
        };
        let imports = top_level_imports(path, &tokens).into_iter();
        let later = imports.filter(|module| rank(module) > Some(own));
        broken.extend(later.map(|module| format!("imports `{module}`, which comes after it")));
    }
    for (index, name) in tokens.iter().enumerate().filter(|(_, token)| !token.ends_with('"')) {
        let is_foreign =
            |(names, owners): &(&[&str], &[&str])| names.contains(&&**name) && !is_in(owners);
        if OWNERS.iter().any(is_foreign) {
            broken.push(format!("uses `{name}`, which another folder owns"));
        }
        if name == "unsafe" && !UNSAFE.contains(&path) {
            broken.push("contains `unsafe`".into());
        }
        let is_module = tokens.get(index + 1).is_some_and(|next| next == ":")
            && tokens.get(index + 2).is_some_and(|next| next == ":");
        let is_behind = |(module, users): &(&str, &[&str])| module == name && !is_in(users);
        if is_module && BEHIND_SEAMS.iter().any(is_behind) {
            broken.push(format!("names `{name}`, which is behind a seam"));
        }
        let letters = name.to_lowercase().replace('_', "");
        let is_kafkas =
            |word: &&str| letters.contains(word) && (*word != "offset" || !is_in(&OTHER_OFFSETS));
        if !is_in(&["source/kafka/"]) && KAFKA_WORDS.iter().any(is_kafkas) {
            broken.push(format!("names `{name}`, which only source/kafka may know"));
        }
    }
    broken.sort();
    broken.dedup();
    broken.iter().map(|rule| format!("{path} {rule}")).collect()
}

/// The top-level modules that the code reaches by `crate::`, or by enough of `super::`.
fn top_level_imports<'a>(path: &str, tokens: &'a [String]) -> Vec<&'a str> {
    let depth = path.trim_end_matches("/mod.rs").split('/').count();
    let roots = [vec!["crate", ":", ":"], ["super", ":", ":"].repeat(depth)];
    let mut modules = Vec::new();
    for start in 0..tokens.len() {
        let rest = &tokens[start..];
        let Some(root) = roots.iter().find(|root| rest.iter().take(root.len()).eq(*root)) else {
            continue;
        };
        let (mut open, mut previous) = (0, "");
        for token in &rest[root.len()..] {
            match &**token {
                "{" => open += 1,
                "}" => open -= 1,
                name if open == 0 || open == 1 && ["{", ","].contains(&previous) => {
                    modules.push(name);
                }
                _ => {}
            }
            if open == 0 {
                break;
            }
            previous = token;
        }
    }
    modules
}

/// The tokens as text, with `{` and `}` around each bracketed group, and `""` for each literal.
fn flatten(stream: TokenStream) -> Vec<String> {
    let texts = |tree| match tree {
        TokenTree::Group(it) => [vec!["{".into()], flatten(it.stream()), vec!["}".into()]].concat(),
        TokenTree::Literal(_) => vec!["\"\"".into()],
        other => vec![other.to_string()],
    };
    stream.into_iter().flat_map(texts).collect()
}

/// The path and the code of each of the host's modules.
fn host_files() -> Vec<(String, String)> {
    let root = repository("host/src");
    let (mut files, mut folders) = (Vec::new(), vec![root.clone()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix(&root).unwrap();
            // These two hold guests' code, which the binary only carries.
            if path.is_dir()
                && !["project/templates", "project/rust-sdk"].map(Path::new).contains(&name)
            {
                folders.push(path);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                files.push((name.display().to_string(), fs::read_to_string(&path).unwrap()));
            }
        }
    }
    files
}

#[test]
fn each_step_on_the_contributors_page_names_a_function_of_its_file() {
    let page = fs::read_to_string(repository("docs/contributing.md")).unwrap();
    let rows = page.lines().map(|line| line.split('|').map(|cell| cell.trim_matches([' ', '`'])));
    let steps: Vec<Vec<_>> = rows.map(Vec::from_iter).filter(|cells| cells.len() == 6).collect();
    assert!(steps.len() > 10);
    for cells in &steps[2..] {
        let code = fs::read_to_string(repository("host/src").join(cells[3])).unwrap();
        let declares = |end| code.contains(&format!("fn {}{end}", cells[4]));
        assert!(declares('(') || declares('<'), "{cells:?}");
    }
}
