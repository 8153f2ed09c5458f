-- The order read model. It runs unchanged on PostgreSQL and SQLite.

CREATE TABLE orders (
    id          uuid PRIMARY KEY,
    customer    text NOT NULL,
    total       numeric(12, 2) NOT NULL CHECK (total >= 0),
    currency    varchar(3) NOT NULL,
    status      varchar(9) NOT NULL,
    version     bigint NOT NULL,
    placed_at   timestamptz NOT NULL,
    updated_at  timestamptz NOT NULL,
    -- The version of the event that gave the customer, the total, the currency and placed_at.
    placed_version  bigint
);

-- One row per payment. A balance is a sum over this table, never a counter.
CREATE TABLE payments (
    id        uuid PRIMARY KEY,
    order_id  uuid NOT NULL REFERENCES orders (id),
    amount    numeric(12, 2) NOT NULL CHECK (amount > 0),
    paid_at   timestamptz NOT NULL
);
