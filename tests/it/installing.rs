//! Tests what comes with the binary. `tests/install` also runs these on the binaries it installs.

use std::{fs, process::Command};

use crate::support::{Ran, World, repository, semel};

#[test]
fn order_example_runs_in_a_folder_of_its_own() {
    let schema = fs::read_to_string(repository("examples/orders/schema.sql")).unwrap();
    let world = World::new(&schema, 1).with_orders();
    let events = repository("examples/orders/events.jsonl");
    Ran::of(world.command(&["send", "--topic", &world.name, "--key", "order_id"]).arg(events)).ok();

    world.consume();
    assert_eq!((world.db.count("orders"), world.db.count("payments")), (4, 4));
}

#[test]
fn bash_completes_commands_and_flags_even_beside_broken_settings() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("semel.toml"), "not TOML").unwrap();
    let script = |shell| Ran::of(semel(folder.path()).args(["completions", shell])).ok();
    fs::write(folder.path().join("semel.bash"), script("bash")).unwrap();
    let complete = |words: &str| {
        let session = format!(
            "source ./semel.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _semel semel \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo -n \"${{COMPREPLY[@]}}\""
        );
        Ran::of(Command::new("bash").current_dir(folder.path()).args(["-c", &session])).ok()
    };

    assert_eq!(complete("semel repl"), "replay");
    assert_eq!(complete("semel dead disc"), "discard");
    assert_eq!(complete("semel replay --dry"), "--dry-run");
    for shell in ["zsh", "Fish"] {
        assert!(script(shell).contains("dry-run"));
    }
}
