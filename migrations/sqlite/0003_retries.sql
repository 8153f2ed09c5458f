-- The changes of the PostgreSQL migration with this number.
ALTER TABLE semel_failed_event ADD row_hash bigint;
ALTER TABLE semel_failed_event ADD woken_at text;

CREATE INDEX semel_failed_event_waiting_by_time ON semel_failed_event (consumer_group, retry_at)
    WHERE retry_at IS NOT NULL;
CREATE INDEX semel_failed_event_waiting_by_key ON semel_failed_event (consumer_group, key_hash, id)
    WHERE status = 'waiting';
CREATE INDEX semel_failed_event_waiting_by_row ON semel_failed_event (consumer_group, row_hash, id)
    WHERE row_hash IS NOT NULL;
CREATE INDEX semel_failed_event_woken ON semel_failed_event (consumer_group, woken_at)
    WHERE woken_at IS NOT NULL;
CREATE INDEX semel_failed_event_holding ON semel_failed_event (consumer_group, key_hash, id)
    WHERE status = 'dead' OR cause = 'held';

ALTER TABLE semel_claim ADD without_writes boolean;
ALTER TABLE semel_claim ADD rerun_id text;

CREATE TABLE semel_replay_event (
    run_id            text NOT NULL,
    id                bigint NOT NULL,
    key_hash          bigint,
    row_hash          bigint,
    topic             text NOT NULL,
    record_partition  bigint NOT NULL,
    record_offset     bigint NOT NULL,
    record_time       bigint NOT NULL,
    record_size       bigint NOT NULL,
    record_key        blob,
    record_value      blob,
    record_headers    text NOT NULL,
    PRIMARY KEY (run_id, id)
);
CREATE INDEX semel_replay_event_by_key ON semel_replay_event (run_id, key_hash);
CREATE INDEX semel_replay_event_by_row ON semel_replay_event (run_id, row_hash);
