-- Beside the tables of examples/orders.

CREATE TABLE order_lines (
    order_id  uuid NOT NULL REFERENCES orders (id),
    line      bigint NOT NULL,
    sku       text NOT NULL,
    PRIMARY KEY (order_id, line)
);

CREATE TABLE order_views (
    order_id    uuid PRIMARY KEY,
    first_seen  timestamptz NOT NULL,
    last_seen   timestamptz NOT NULL,
    prefs       jsonb NOT NULL
);

-- Where spring_record puts a bad record.
CREATE TABLE dead_letter (
    topic             text NOT NULL,
    record_partition  integer NOT NULL,
    record_offset     bigint NOT NULL,
    record_key        text,
    record_value      bytea,
    reason            text NOT NULL,
    PRIMARY KEY (topic, record_partition, record_offset)
);
