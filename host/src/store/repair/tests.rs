//! Tests which values a repair expects, and which of them it counts as proven.

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::{
    expected::{applied, expect},
    order::sort_keys,
    *,
};
use crate::{
    model::Rule,
    store::{
        catalogue::{Column, Table},
        values::Kind,
        writes::row_write::{ColumnWrite, Version, WriteKind},
    },
};

const VERSION: usize = 0;
const TOTAL: usize = 1;
const STATUS: usize = 2;
const BIGINT: Kind = Kind::Integer { bits: 64 };

/// An upsert with `newer`, which sets these columns.
fn newer(version: i64, values: &[(usize, i64)]) -> RowWrite {
    let set = |&(column, value): &(usize, i64)| ColumnWrite {
        column,
        rule: Some(Rule::Set),
        text: Some(value.to_string()),
    };
    RowWrite {
        table: 0,
        key: Vec::new(),
        row: 0,
        kind: WriteKind::Upsert,
        columns: [(VERSION, version)].iter().chain(values).map(set).collect(),
        version: Some(Version { column: VERSION, is_strict: true, may_be_stale: false }),
        may_be_ignored: false,
        marks: false,
    }
}

/// The total that is expected after these writes, each of which is an event of one partition.
fn total(writes: Vec<RowWrite>, is_complete: bool) -> (String, Option<ProblemCause>) {
    let incomplete_until = (!is_complete).then_some(Timestamp::MAX);
    total_in(writes, &Scope { incomplete_until, ..Scope::default() })
}

fn total_in(writes: Vec<RowWrite>, scope: &Scope) -> (String, Option<ProblemCause>) {
    let record = |(index, write): (usize, RowWrite)| RecordWrite {
        event_id: index.to_string(),
        payload_hash: 0,
        position: format!("t/0/{index}"),
        has_key: false,
        is_in_range: true,
        may_be_pruned: false,
        write,
    };
    let history = Vec::from_iter(writes.into_iter().enumerate().map(record));
    let claim = |record: &RecordWrite| StoredClaim {
        id: record.event_id.clone(),
        group: "g".into(),
        is_applied: true,
        processed_at: Timestamp::UNIX_EPOCH,
        payload_hash: None,
        aggregate_id: None,
        position: Position::parse(&record.position),
        is_live: true,
        plugin_version: None,
        erased_key: None,
        is_without_writes: false,
    };
    let claims = history.iter().map(|it| (it.event_id.clone(), claim(it))).collect();
    let columns = ["version", "total", "status"].map(|it| Column::new(it.into(), BIGINT, None));
    let table = Table::new("t", "t".into(), columns.into());
    let mut row = expect(&table, &applied(&history, &claims, scope), scope).unwrap();
    let total = row.columns.remove(&TOTAL).unwrap();
    (total.text.unwrap(), total.proof.err())
}

#[test]
fn gap_in_the_versions_matters_only_if_the_history_may_be_incomplete() {
    let writes = |last| vec![newer(1, &[(TOTAL, 10)]), newer(last, &[(STATUS, 0)])];
    assert_eq!(total(writes(2), false), ("10".into(), None));
    assert_eq!(total(writes(3), true), ("10".into(), None));
    assert_eq!(total(writes(3), false).1, Some(ProblemCause::Incomplete));
}

#[test]
fn each_write_that_proves_nothing_has_its_problem() {
    let first = || newer(1, &[(TOTAL, 10)]);
    let status = |version| newer(version, &[(STATUS, 0)]);
    let insert = |version, total| RowWrite {
        kind: WriteKind::Insert,
        version: None,
        ..newer(version, &[(TOTAL, total)])
    };
    let stale = Some(Version { column: VERSION, is_strict: true, may_be_stale: true });
    for (writes, problem) in [
        (vec![RowWrite { version: None, ..first() }], ProblemCause::NoVersion),
        (vec![first(), RowWrite { version: None, ..status(2) }], ProblemCause::NoVersion),
        (vec![RowWrite { may_be_ignored: true, ..first() }], ProblemCause::NoVersion),
        (vec![first(), RowWrite { marks: true, ..status(2) }, status(3)], ProblemCause::Recreated),
        (vec![first(), status(2), status(1), status(2)], ProblemCause::Recreated),
        (
            vec![insert(3, 30), RowWrite { version: stale, ..newer(2, &[(TOTAL, 20)]) }, status(4)],
            ProblemCause::Unordered,
        ),
    ] {
        assert_eq!(total(writes.clone(), true).1, Some(problem), "{writes:?}");
    }
}

#[test]
fn late_write_proves_nothing_across_a_gap_and_loses_to_an_equal_version() {
    let version = Some(Version { column: VERSION, is_strict: true, may_be_stale: true });
    let late = RowWrite { version, ..newer(1, &[(TOTAL, 11)]) };
    assert_eq!(total(vec![newer(1, &[(TOTAL, 10)]), late.clone()], true), ("10".into(), None));
    let lost_long_ago = Scope { incomplete_until: Some(Timestamp::MIN), ..Scope::default() };
    let gap = |first| total_in(vec![first, newer(3, &[(STATUS, 0)])], &lost_long_ago).1;
    assert_eq!([gap(late), gap(newer(1, &[(TOTAL, 11)]))], [Some(ProblemCause::Incomplete), None]);
}

#[test]
fn insert_counts_as_the_first_version_and_the_last_of_equal_versions_wins() {
    let insert = RowWrite { kind: WriteKind::Insert, version: None, ..newer(1, &[(TOTAL, 10)]) };
    assert_eq!(total(vec![insert, newer(2, &[(STATUS, 0)])], false), ("10".into(), None));
    let version = Some(Version { column: VERSION, is_strict: false, may_be_stale: false });
    let at_most = |total| RowWrite { version, ..newer(1, &[(TOTAL, total)]) };
    assert_eq!(total(vec![at_most(10), at_most(11)], true), ("11".into(), None));
    assert_eq!(total(vec![at_most(10)], false).1, Some(ProblemCause::Incomplete));
}

#[test]
fn versions_are_ordered_only_where_every_database_agrees() {
    let text = Kind::Text { max_chars: None, padded: false };
    let is_rising = |texts: &[&str], kind| sort_keys(texts, kind).map(|keys| keys.is_sorted());
    assert_eq!(is_rising(&["-10", "-9", "9", "10"], &BIGINT), Some(true));
    assert_eq!(is_rising(&["9.25", "9.5", "10"], &Kind::Numeric { limits: None }), Some(true));
    assert_eq!(is_rising(&["v09", "v10"], &text), Some(true));
    assert_eq!(is_rising(&["v9", "v10"], &text), None);
    assert_eq!(is_rising(&["a", "B"], &text), None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each event raises the version by a step, may set the total, and may be missing from the source.
    #[test]
    fn proven_value_is_the_one_that_the_whole_history_leaves(
        events in prop::collection::vec((1..3_i64, prop::option::of(0..1000_i64), any::<bool>()), 1..7),
    ) {
        let (mut version, mut known) = (0, Vec::new());
        for (index, &(step, total, is_missing)) in events.iter().enumerate() {
            version += step;
            // Without the last, the row's version would differ, and nothing would be written.
            if !is_missing || index + 1 == events.len() {
                known.push(newer(version, &Vec::from_iter(total.map(|it| (TOTAL, it)))));
            }
        }
        prop_assume!(known.iter().any(|write| write.column(TOTAL).is_some()));
        let is_complete = known.len() == events.len();
        let (expected, problem) = total(known, is_complete);
        let last = events.iter().rev().find_map(|event| event.1).unwrap();
        prop_assert!(problem.is_some() && !is_complete || problem.is_none() && expected == last.to_string());
    }
}
