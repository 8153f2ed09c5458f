-- For each outbox table: which relay may publish it, and what all relays have done so far.
CREATE TABLE semel.outbox_relay (
    outbox            text PRIMARY KEY,
    holder            text NOT NULL,
    expires_at        timestamptz NOT NULL,
    -- The ids of the rows that may have been sent and not marked, as a JSON array.
    in_flight         text NOT NULL DEFAULT '[]',
    published         bigint NOT NULL DEFAULT 0,
    republished       bigint NOT NULL DEFAULT 0,
    producer_retries  bigint NOT NULL DEFAULT 0,
    failed            bigint NOT NULL DEFAULT 0
);

-- Why a row is FAILED. The outbox is the user's table, and has no column for that.
CREATE TABLE semel.outbox_failure (
    outbox     text NOT NULL,
    row_id     bigint NOT NULL,
    reason     text NOT NULL,
    failed_at  timestamptz NOT NULL,
    PRIMARY KEY (outbox, row_id)
);
