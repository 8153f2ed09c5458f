-- The tables that the handler writes. This runs on PostgreSQL and on SQLite.

CREATE TABLE orders (
    id       text PRIMARY KEY,
    total    numeric(12, 2) NOT NULL,
    version  bigint NOT NULL
);
