//! Tests which files load, as which group, and why the others are refused.

use std::{collections::BTreeMap, fs};

use semel::handler::{Deployment, Runtime, scan};

use super::unruly::{RUNTIME, RUST, assert_says, call, labelled, load_as, replace};

#[track_caller]
fn assert_refused(bytes: &[u8], group: &str, settings: &str, parts: &[&str]) {
    let error = load_as(bytes, group, settings).err().expect("the plugin loaded");
    assert_says(&format!("{error:#}"), &[&["unruly.wasm"], parts].concat());
}

fn scan_files(files: &[(&str, &[u8])], groups: &str) -> Deployment {
    let folder = tempfile::tempdir().unwrap();
    for (file, bytes) in files {
        fs::write(folder.path().join(file), bytes).unwrap();
    }
    scan(&RUNTIME, folder.path(), &toml::from_str(groups).unwrap()).unwrap()
}

#[test]
fn file_that_is_no_handler_is_refused_with_cause_and_fix() {
    let refused = |bytes: &[u8], parts: &[&str]| assert_refused(bytes, "shop", "", parts);
    refused(b"", &["empty or half-written", "Copy it again"]);
    refused(&RUST[..RUST.len() / 2], &["half-written", "Copy it again"]);
    refused(b"def handle(event): pass", &["not WebAssembly", "semel build"]);
    refused(b"\0asm\x01\0\0\0", &["core WebAssembly module", "wasm32-wasip2"]);
    refused(b"\0asm\x0d\0\x01\0", &["another world", "does not export `subscribe`", "handler.wit"]);
    refused(&replace(&RUST, "occurred-at", "occurred-on"), &["another world", "`handle`"]);
    refused(&replace(&RUST, "wasi:cli/exit", "acme:cli/exit"), &["not offered", "acme:cli/exit"]);
}

#[test]
fn subscribe_that_misbehaves_refuses_the_plugin() {
    for (kind, cause) in [
        ("loop", "`time_limit`"),
        ("leak-loop", "`memory_limit_mib`"),
        ("panic", "the order is cursed"),
        ("table", "not granted"),
    ] {
        let limits = "time_limit = '200ms'\nmemory_limit_mib = 8";
        let settings = format!("{limits}\nsettings.subscribe = '{kind}'");
        assert_refused(&RUST, "shop", &settings, &["fails in `subscribe`", cause]);
    }
}

#[test]
fn bad_names_and_tables_beyond_the_grant_refuse_the_plugin() {
    assert_refused(&RUST, "two\nlines", "", &[r#"group "two\nlines""#, "Use a name"]);
    assert_refused(
        &RUST,
        "shop",
        "topics = ['^orders.*']",
        &[r#"topic "^orders.*""#, r#"Write "orders*""#],
    );
    assert_refused(&RUST, "shop", "topics = []", &["no topic", "[groups.shop]"]);
    assert_refused(&RUST, "shop", "settings.table = ''", &[r#"table """#]);
    let settings = "tables = ['effect']\nsettings.table = 'effect,refunds'";
    assert_refused(&RUST, "shop", settings, &["`refunds`, which is not granted", "[groups.shop]"]);
}

#[test]
fn file_runs_as_its_own_group_and_as_each_group_that_names_it() {
    let groups = "
        shop = { settings = { currency = 'KRW', table = 'shop_effect' } }
        shop-eu = { plugin = 'shop.wasm', topics = ['eu', 'eu'], settings.currency = 'EUR' }
        shop-us = { plugin = 'shop.wasm', tables = [] }";
    let deployment = scan_files(&[("shop.wasm", &labelled("group=shop;topic=orders"))], groups);
    let summary = deployment.plugins.values().map(|plugin| {
        let (asked, currency) = (&plugin.subscription, call(plugin, "setting", "currency"));
        format!("{} {:?} {:?} {}", asked.group, asked.topics, asked.tables, currency.unwrap())
    });
    assert_eq!(
        summary.collect::<Vec<_>>(),
        [
            r#"shop ["orders"] ["shop_effect"] Some("KRW")"#,
            r#"shop-eu ["eu"] ["effect"] Some("EUR")"#
        ]
    );
    assert_says(&deployment.refused["shop.wasm"], &["not granted", "[groups.shop-us]"]);
}

#[test]
fn file_without_a_group_runs_only_where_the_settings_name_it() {
    let groups = "a = { plugin = 'named.wasm', topics = ['t'] }\nb.plugin = 'absent.wasm'";
    let deployment = scan_files(&[("named.wasm", &RUST), ("stray.wasm", &RUST)], groups);
    assert_eq!(deployment.plugins.keys().collect::<Vec<_>>(), ["a"]);
    assert_eq!(deployment.refused.len(), 2);
    assert_says(&deployment.refused["stray.wasm"], &["no group", r#"plugin = "stray.wasm""#]);
    assert_says(&deployment.refused["absent.wasm"], &["is not in", "[groups.b]"]);
}

#[test]
fn of_two_files_for_one_group_the_named_one_wins_or_else_the_first_by_name() {
    let shop = labelled("group=shop;topic=orders");
    let files =
        [("shop-old.wasm", &shop[..]), ("shop.WASM", &shop), (".shop.wasm", b""), ("x", b"")];
    for (groups, winner, loser) in [
        ("", "shop.WASM", "shop-old.wasm"),
        ("shop.plugin = 'shop-old.wasm'", "shop-old.wasm", "shop.WASM"),
    ] {
        let deployment = scan_files(&files, groups);
        assert_eq!(deployment.plugins["shop"].file, winner);
        assert_eq!(deployment.refused.len(), 1);
        assert_says(&deployment.refused[loser], &[winner, loser]);
    }
}

#[test]
fn oversized_file_and_folder_named_like_a_plugin_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    fs::File::create(folder.path().join("huge.wasm")).unwrap().set_len(1 << 30).unwrap();
    fs::create_dir(folder.path().join("folder.wasm")).unwrap();
    let refused = scan(&RUNTIME, folder.path(), &BTreeMap::new()).unwrap().refused;
    assert_says(&refused["huge.wasm"], &["at most 256 MiB"]);
    assert_says(&refused["folder.wasm"], &["not a regular file"]);

    let missing = scan(&RUNTIME, &folder.path().join("gone"), &BTreeMap::new()).err().unwrap();
    assert_says(&missing.to_string(), &["cannot read the plugins folder", "--plugins"]);
}

#[test]
fn second_start_takes_the_code_from_the_cache_and_a_damaged_entry_is_compiled_again() {
    use std::{os::unix::fs::MetadataExt, path::Path};

    let shop = labelled("group=shop;topic=orders");
    let start = |cache: &Path| {
        let plugin =
            Runtime::new(Some(cache), true)?.load("shop.wasm", &shop, None, &BTreeMap::new());
        anyhow::Ok(call(&plugin?, "ok", "ran"))
    };
    let cache = tempfile::tempdir().unwrap();
    start(cache.path()).unwrap().unwrap();
    let entries = fs::read_dir(cache.path()).unwrap().map(|entry| entry.unwrap().path());
    let entry = entries.max_by_key(|path| fs::metadata(path).unwrap().len()).unwrap();

    // A compile writes a new file over the entry.
    let inode = || fs::metadata(&entry).unwrap().ino();
    let first = inode();
    start(cache.path()).unwrap().unwrap();
    assert_eq!(inode(), first);
    fs::write(&entry, "damaged").unwrap();
    assert_eq!(start(cache.path()).unwrap().unwrap(), "ran");
    assert_ne!(inode(), first);

    let unwritable = entry.join("below-a-file");
    assert_eq!(start(&unwritable).unwrap().unwrap(), "ran");
}

#[test]
fn second_version_compiles_only_the_module_that_has_changed() {
    let cache = tempfile::tempdir().unwrap();
    let runtime = Runtime::new(Some(cache.path()), true).unwrap();
    let [first, second] = [1, 2].map(|version| {
        let shop = labelled(&format!("version={version};group=shop;topic=orders"));
        runtime.load("shop.wasm", &shop, None, &BTreeMap::new()).unwrap();
        fs::read_dir(cache.path()).unwrap().count()
    });
    assert!(first > 3);
    assert_eq!(second, first + 1);
}

#[test]
fn component_whose_last_section_is_cut_short_takes_the_plain_path() {
    // It announces a nested component of 100 bytes, and holds only its header. Wasmtime takes that.
    let cut = [&labelled("group=shop;topic=orders")[..], b"\x04\x64\0asm\x0d\0\x01\0"].concat();
    let plugin = RUNTIME.load("cut.wasm", &cut, None, &BTreeMap::new()).unwrap();
    assert_eq!(
        plugin.fresh_state(),
        semel::handler::FreshState::NewInstance("it is cut short".into())
    );
}
