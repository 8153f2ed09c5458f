//! Tests `semel demo`.

use serde_json::json;

use crate::support::{Ran, semel};

#[test]
fn demo_works_in_an_empty_folder_and_leaves_nothing_there() {
    let folder = tempfile::tempdir().unwrap();
    let story = Ran::of(semel(folder.path()).args(["demo", "--json"])).json();

    assert_eq!(story["deliveries"], 20);
    assert_eq!(
        story["relay"],
        json!({ "published": 16, "republished": 3, "producer_retries": 0, "failed": 0 })
    );
    assert_eq!(
        story["outcomes"],
        json!({ "applied": 11, "duplicate": 7, "skipped": 1, "waiting": 0, "dead": 1 })
    );
    assert!(story["dead_letters"][0]["reason"].as_str().unwrap().contains("total >= 0"));
    let statuses: Vec<_> =
        story["tables"]["orders"].as_array().unwrap().iter().map(|row| &row["status"]).collect();
    assert_eq!(statuses, ["shipped", "shipped", "cancelled", "paid"]);
    assert_eq!(story["tables"]["payments"].as_array().unwrap().len(), 4);
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn demo_prints_its_counts_and_rows() {
    let text = Ran::of(semel(&std::env::temp_dir()).arg("demo")).ok();
    for part in [
        "deliveries          20",
        "duplicates skipped  7",
        "dead letters        1",
        "bad-total",
        "1250.00",
    ] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }
}
