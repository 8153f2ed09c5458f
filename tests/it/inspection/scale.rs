//! Tests that `semel status` and `semel trace` read few rows, however large the tables are.

use serde_json::json;

use crate::support::{Database, World, eventually_eq};

/// The rows and index entries of this table that finished sessions have read.
fn reads(db: &Database, table: &str) -> u64 {
    // A session hands in its counts as it ends.
    let others = "pg_stat_activity WHERE datname = current_database()
                  AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    eventually_eq("the other sessions", || db.count(others), 0);
    let sum = format!(
        "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes i WHERE i.relid = t.relid)
         FROM pg_stat_user_tables t WHERE relname = '{table}'"
    );
    db.rows(&sum)[0].parse().unwrap()
}

#[test]
fn status_and_trace_read_few_rows_of_large_tables() {
    let world = World::new("", 1);
    world.run(&["outbox", "create"]).ok();
    world.db.execute(
        "INSERT INTO semel.claim (consumer_group, event_id)
         SELECT 'g' || g, lpad(to_hex(n), 32, '0')::uuid FROM generate_series(1, 3) g, generate_series(1, 20000) n;
         INSERT INTO semel.failed_event (consumer_group, claim_id, status, cause, reason, plugin_version, attempts,
             failed_at, topic, record_partition, record_offset, record_time, record_size, record_headers)
         SELECT CASE n WHEN 1 THEN 'g2' ELSE 'g1' END, n, 'dead', 'handler', 'no', 'v', 1, now(), 't', 0, n, 0, 0, '[]'
         FROM generate_series(1, 30000) n;
         INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload, status)
         SELECT lpad(to_hex(n), 32, '0')::uuid, 'Order', n, 'T', '{}', CASE n WHEN 1 THEN 'NEW' ELSE 'PUBLISHED' END
         FROM generate_series(1, 20000) n;
         ANALYZE",
    );
    let run = |arguments: &[&str], limits: [u64; 3]| {
        let all = || ["claim", "failed_event", "outbox_event"].map(|table| reads(&world.db, table));
        let (before, output, after) = (all(), world.run(arguments).json(), all());
        let read = [0, 1, 2].map(|table| after[table] - before[table]);
        assert!(
            read.iter().zip(limits).all(|(read, limit)| *read <= limit),
            "{arguments:?} read {read:?}"
        );
        assert!(read[2] > 0, "the counters do not move");
        output
    };

    let trace = run(&["trace", "00000000-0000-0000-0000-000000000fff", "--json"], [100, 20, 20]);
    assert_eq!(
        (trace["events"].as_array().unwrap().len(), &trace["outbox"][0]["id"]),
        (3, &json!(0xfff))
    );
    let status = run(&["status", "--json"], [0, 10_100, 20]);
    assert_eq!(
        status["groups"][0]["failed"],
        json!({ "waiting": 0, "dead": 10_000, "capped": true })
    );
    assert_eq!(status["groups"][1]["failed"], json!({ "waiting": 0, "dead": 1, "capped": false }));
    assert_eq!(status["outbox"]["backlog"], 1);
}
