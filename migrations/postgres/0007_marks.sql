-- The tables that have the setting `deleted`, by their qualified names.
CREATE TABLE semel.marked_table (
    table_name    text COLLATE "C" PRIMARY KEY,
    -- The setting `remove_after` in milliseconds, for `semel status`. Removal never relies on it.
    remove_after  bigint
);

-- The rows that a write has marked as deleted, until they are removed or brought back.
CREATE TABLE semel.marked_row (
    table_name     text COLLATE "C" NOT NULL,
    -- The SHA-256 of `row_key`, which may be too long for an index.
    id             text COLLATE "C" NOT NULL,
    -- A JSON object with the text of each column of the row's key.
    row_key        text NOT NULL,
    marked_at      timestamptz NOT NULL,
    -- These are set once a removal has failed. A row that was only locked has no reason.
    retry_at       timestamptz,
    reason         text,
    public_reason  text,
    PRIMARY KEY (table_name, id)
);
CREATE INDEX marked_row_by_time ON semel.marked_row (table_name, retry_at, marked_at);
