-- The tables of the PostgreSQL migration with this number. Times are RFC 3339 text in UTC.
CREATE TABLE semel_claim (
    consumer_group   text NOT NULL,
    event_id         text NOT NULL,
    processed_at     text NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f000Z')),
    payload_hash     bigint,
    outcome          text NOT NULL DEFAULT 'applied',
    aggregate_id     text,
    source_type      text,
    source_position  text,
    run_id           text,
    plugin_version   text,
    PRIMARY KEY (event_id, consumer_group),
    CONSTRAINT outcome_is_known CHECK (outcome IN ('applied', 'skipped', 'failed', 'discarded'))
);

CREATE VIEW semel_processed_event AS
SELECT consumer_group, event_id, outcome, aggregate_id, source_type, source_position, run_id,
       plugin_version, payload_hash, processed_at
FROM semel_claim
WHERE outcome IN ('applied', 'skipped');

CREATE TABLE semel_failed_event (
    id                integer PRIMARY KEY AUTOINCREMENT,
    consumer_group    text NOT NULL,
    claim_id          text NOT NULL,
    event_id          text,
    status            text NOT NULL,
    cause             text NOT NULL,
    reason            text NOT NULL,
    plugin_version    text NOT NULL,
    attempts          bigint NOT NULL,
    failed_at         text NOT NULL,
    retry_at          text,
    expires_at        text,
    aggregate_id      text,
    key_hash          bigint,
    topic             text NOT NULL,
    record_partition  bigint NOT NULL,
    record_offset     bigint NOT NULL,
    record_time       bigint NOT NULL,
    record_size       bigint NOT NULL,
    record_key        blob,
    record_value      blob,
    record_headers    text NOT NULL,
    CONSTRAINT status_is_waiting_or_dead CHECK (status IN ('waiting', 'dead'))
);
CREATE INDEX semel_failed_event_by_status ON semel_failed_event (consumer_group, status, id);
CREATE INDEX semel_failed_event_by_key ON semel_failed_event (consumer_group, key_hash, status, id);
CREATE INDEX semel_failed_event_by_event ON semel_failed_event (event_id);
CREATE INDEX semel_failed_event_by_claim ON semel_failed_event (consumer_group, claim_id);

CREATE TABLE semel_position (
    consumer_group    text NOT NULL,
    topic             text NOT NULL,
    record_partition  bigint NOT NULL,
    next_offset       bigint NOT NULL,
    topic_id          text,
    pruned_to         bigint,
    PRIMARY KEY (consumer_group, topic, record_partition)
);

CREATE TABLE semel_pause (
    consumer_group  text NOT NULL,
    plugin_version  text NOT NULL,
    reason          text NOT NULL,
    paused_at       text NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f000Z')),
    PRIMARY KEY (consumer_group, plugin_version)
);

CREATE TABLE semel_incident (
    id              integer PRIMARY KEY AUTOINCREMENT,
    consumer_group  text NOT NULL,
    message         text NOT NULL,
    noticed_at      text NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f000Z'))
);

CREATE TABLE semel_host (
    id       text PRIMARY KEY,
    report   text NOT NULL,
    seen_at  text NOT NULL
);

CREATE TABLE semel_replay (
    id              text PRIMARY KEY,
    consumer_group  text NOT NULL,
    request         text NOT NULL,
    started_at      text NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%f000Z')),
    finished_at     text,
    records         bigint NOT NULL DEFAULT 0,
    applied         bigint NOT NULL DEFAULT 0,
    duplicate       bigint NOT NULL DEFAULT 0,
    skipped         bigint NOT NULL DEFAULT 0,
    waiting         bigint NOT NULL DEFAULT 0,
    dead            bigint NOT NULL DEFAULT 0,
    applied_again   bigint NOT NULL DEFAULT 0,
    failed_again    bigint NOT NULL DEFAULT 0
);

CREATE TABLE semel_replay_range (
    run_id            text NOT NULL REFERENCES semel_replay (id) ON DELETE CASCADE,
    topic             text NOT NULL,
    record_partition  bigint NOT NULL,
    next_offset       bigint NOT NULL,
    end_offset        bigint NOT NULL,
    PRIMARY KEY (run_id, topic, record_partition)
);
