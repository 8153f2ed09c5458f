-- The table of the PostgreSQL migration with this number.
CREATE TABLE semel_batch (
    token           bigint PRIMARY KEY,
    consumer_group  text NOT NULL,
    outcome         text NOT NULL,
    plugin_version  text,
    began_at        bigint,
    needed_until    text NOT NULL,
    CONSTRAINT outcome_is_committed_or_aborted CHECK (outcome IN ('committed', 'aborted'))
);
CREATE INDEX semel_batch_by_start ON semel_batch (consumer_group, began_at);
CREATE INDEX semel_batch_by_need ON semel_batch (consumer_group, needed_until);
