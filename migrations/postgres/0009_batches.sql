-- The transactions that have reserved event ids in Redis. A reservation names its batch by the
-- token, and counts only if that batch is here as `committed`.
CREATE TABLE semel.batch (
    token           bigint PRIMARY KEY,
    consumer_group  text COLLATE "C" NOT NULL,
    outcome         text NOT NULL,
    plugin_version  text,
    -- Microseconds since 1970. Null for an aborted batch.
    began_at        bigint,
    -- Until then, Redis has ids of this batch that `claim` does not have.
    needed_until    timestamptz NOT NULL,
    CONSTRAINT outcome_is_committed_or_aborted CHECK (outcome IN ('committed', 'aborted'))
);
CREATE INDEX batch_by_start ON semel.batch (consumer_group, began_at);
CREATE INDEX batch_by_need ON semel.batch (consumer_group, needed_until);
