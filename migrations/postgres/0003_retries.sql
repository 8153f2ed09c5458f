-- A batch locks `failed_event` before `claim`, and so does this migration.
ALTER TABLE semel.failed_event
    -- A hash of the table and the key of the row that an early event waits for.
    ADD row_hash bigint,
    -- Set on the oldest waiting event of a record key or a row, when an event with that key or row applies.
    ADD woken_at timestamptz;

CREATE INDEX failed_event_waiting_by_time ON semel.failed_event (consumer_group, retry_at)
    WHERE retry_at IS NOT NULL;
CREATE INDEX failed_event_waiting_by_key ON semel.failed_event (consumer_group, key_hash, id)
    WHERE status = 'waiting';
CREATE INDEX failed_event_waiting_by_row ON semel.failed_event (consumer_group, row_hash, id)
    WHERE row_hash IS NOT NULL;
CREATE INDEX failed_event_woken ON semel.failed_event (consumer_group, woken_at)
    WHERE woken_at IS NOT NULL;
CREATE INDEX failed_event_holding ON semel.failed_event (consumer_group, key_hash, id)
    WHERE status = 'dead' OR cause = 'held';

-- Both are null in an ordinary guard row, where they take no room.
ALTER TABLE semel.claim
    -- True if the handler recorded no write.
    ADD without_writes boolean,
    -- The last forced replay that ran the event. `run_id` changes only if that wrote something.
    ADD rerun_id text;

-- Processed events that came too early when a forced replay ran them again, until that run ends.
-- `id` is the record's number within the run. A dry run has rows here, and none in `replay`.
CREATE TABLE semel.replay_event (
    run_id            text NOT NULL,
    id                bigint NOT NULL,
    key_hash          bigint,
    row_hash          bigint,
    topic             text NOT NULL,
    record_partition  bigint NOT NULL,
    record_offset     bigint NOT NULL,
    record_time       bigint NOT NULL,
    record_size       bigint NOT NULL,
    record_key        bytea,
    record_value      bytea,
    record_headers    text NOT NULL,
    PRIMARY KEY (run_id, id)
);
CREATE INDEX replay_event_by_key ON semel.replay_event (run_id, key_hash);
CREATE INDEX replay_event_by_row ON semel.replay_event (run_id, row_hash);
