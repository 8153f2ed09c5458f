//! Tests secrets that are kept in files and variables.

use std::fs;

use semel::settings::Settings;
use tempfile::TempDir;

use super::assert_no_password;
use crate::support::{Ran, load_settings, semel};

/// `SECRET` in a setting stands for the path of a file with these bytes.
fn load(secret: &[u8], file: &str, variables: &[(&str, &str)], flags: &[&str]) -> Settings {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("secret");
    let fill = |text: &str| text.replace("SECRET", path.to_str().unwrap());
    fs::write(&path, secret).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.to_string(), fill(value)));
    let flags: Vec<_> = flags.iter().map(|flag| fill(flag)).collect();
    load_settings(&fill(file), variables, &flags).unwrap()
}

fn secrets(settings: &Settings) -> [&str; 4] {
    [
        settings.database.expose(),
        settings.database_password.as_ref().unwrap().expose(),
        settings.kafka["sasl.password"].expose(),
        &settings.groups["g"].settings["token"],
    ]
}

const KEYS: [&str; 4] =
    ["database", "database_password", "kafka.'sasl.password'", "groups.g.settings.token"];
const VARIABLES: [&str; 4] = [
    "SEMEL_DATABASE",
    "SEMEL_DATABASE_PASSWORD",
    "SEMEL_KAFKA__SASL_PASSWORD",
    "SEMEL_GROUPS__G__SETTINGS__TOKEN",
];

fn each_is(value: &str) -> String {
    KEYS.map(|key| format!("{key} = {value}\n")).concat()
}

#[test]
fn each_secret_comes_from_a_file_or_a_variable_however_that_is_named() {
    let in_variables = VARIABLES.map(|name| format!("{name}__FILE"));
    let in_variables = in_variables.each_ref().map(|name| (&**name, "SECRET"));
    let in_flags = KEYS.map(|key| format!("{key}.file=SECRET"));
    let stale = each_is("'stale'");
    for settings in [
        load(b"[1]\n", &each_is("{ file = 'SECRET' }"), &[], &[]),
        load(b"[1]\n", &stale, &in_variables, &[]),
        load(b"[1]\n", &stale, &[], &in_flags.each_ref().map(|flag| &**flag)),
        load(b"", &each_is("{ env = 'Other' }"), &[("Other", "[1]")], &[]),
        load(b"", &each_is("{ file = 'absent' }"), &VARIABLES.map(|name| (name, "[1]")), &[]),
    ] {
        assert_eq!(secrets(&settings), ["[1]"; 4]);
    }
}

#[test]
fn secret_file_loses_its_line_ends_and_keeps_its_spaces() {
    for saved in [" a b ", " a b \n", " a b \r\n", "\u{feff} a b \r\n\r\n", "\n a b \n\n"] {
        let settings = load(saved.as_bytes(), &each_is("{ file = 'SECRET' }"), &[], &[]);
        assert_eq!(secrets(&settings), [" a b "; 4], "{saved:?}");
    }
}

#[test]
fn setting_whose_own_name_is_file_is_not_read_from_one() {
    let file = "groups.g.settings.file = 'a'\nkafka.sasl.oauthbearer.assertion.file = 'b'";
    let settings = load(b"", file, &[], &[]);
    assert_eq!(settings.groups["g"].settings["file"], "a");
    assert_eq!(settings.kafka["sasl.oauthbearer.assertion.file"].expose(), "b");
}

#[test]
fn secret_that_cannot_be_had_names_its_setting_and_the_cause() {
    let folder = TempDir::new().unwrap();
    let utf16: Vec<u8> = "horse".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [("empty", &b"\n"[..]), ("wide", &utf16), ("huge", &vec![b'x'; 2 << 20])] {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    for (variable, value, parts) in [
        ("SEMEL_DATABASE__FILE", "absent", ["`database`", "cannot read absent"]),
        ("SEMEL_DATABASE_PASSWORD__FILE", "empty", ["`database_password`", "empty is empty"]),
        ("SEMEL_KAFKA__SASL_PASSWORD__FILE", "wide", ["`kafka.sasl.password`", "as UTF-8"]),
        ("SEMEL_DATABASE__FILE", "huge", ["`database`", "1024 KiB"]),
        ("SEMEL_DATABASE__ENV", "NOT_SET_HERE", ["`database`", "set the variable NOT_SET_HERE"]),
        ("SEMEL_DATABASE_FILE", "empty", ["no setting", "SEMEL_DATABASE__FILE?"]),
        ("SEMEL_DATABASE_URL", "horse", ["no setting", "SEMEL_DATABASE?"]),
        ("SEMEL_KAFKA_SASL_PASSWORD", "horse", ["no setting", "SEMEL_KAFKA__SASL_PASSWORD?"]),
    ] {
        let ran = Ran::of(semel(folder.path()).arg("migrate").env(variable, value));
        assert_no_password(&ran.fails(2, &parts).stderr);
    }
}
