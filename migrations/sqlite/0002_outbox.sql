-- The tables of the PostgreSQL migration with this number.
CREATE TABLE semel_outbox_relay (
    outbox            text PRIMARY KEY,
    holder            text NOT NULL,
    expires_at        text NOT NULL,
    in_flight         text NOT NULL DEFAULT '[]',
    published         bigint NOT NULL DEFAULT 0,
    republished       bigint NOT NULL DEFAULT 0,
    producer_retries  bigint NOT NULL DEFAULT 0,
    failed            bigint NOT NULL DEFAULT 0
);

CREATE TABLE semel_outbox_failure (
    outbox     text NOT NULL,
    row_id     bigint NOT NULL,
    reason     text NOT NULL,
    failed_at  text NOT NULL,
    PRIMARY KEY (outbox, row_id)
);
