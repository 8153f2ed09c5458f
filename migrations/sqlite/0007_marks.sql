-- The tables of the PostgreSQL migration with this number.
CREATE TABLE semel_marked_table (
    table_name    text PRIMARY KEY,
    remove_after  bigint
);

CREATE TABLE semel_marked_row (
    table_name     text NOT NULL,
    id             text NOT NULL,
    row_key        text NOT NULL,
    marked_at      text NOT NULL,
    retry_at       text,
    reason         text,
    public_reason  text,
    PRIMARY KEY (table_name, id)
);
CREATE INDEX semel_marked_row_by_time ON semel_marked_row (table_name, retry_at, marked_at);
