-- The partition is to be read from its start, whatever its source remembers. Null otherwise.
ALTER TABLE semel.position ADD is_reset boolean;

-- These are null in an ordinary guard row, where they take no room.
ALTER TABLE semel.claim
    -- When `semel repair` last mended a value that the event wrote, and with which plugin version.
    ADD repaired_at timestamptz,
    ADD repair_version text,
    -- Set once `semel erase` has removed the record's key, to 16 bits of its hash. Those are too few
    -- to give the key away, and let a later erasure tell its own rows from those of other keys.
    ADD erased_key bigint;

-- One run of a command by which an operator changed something. It has no `finished_at` while it
-- runs, or if it was interrupted.
CREATE TABLE semel.operator_action (
    id              text PRIMARY KEY,
    command         text NOT NULL,
    consumer_group  text COLLATE "C",
    actor           text NOT NULL,
    detail          text,
    started_at      timestamptz NOT NULL,
    finished_at     timestamptz,
    result          text
);
CREATE INDEX operator_action_by_time ON semel.operator_action (started_at);

-- No host writes for a group while it has a row here. `reset` and `retire` remove their own.
CREATE TABLE semel.operator_pause (
    consumer_group  text COLLATE "C" NOT NULL,
    command         text NOT NULL,
    action_id       text NOT NULL,
    PRIMARY KEY (consumer_group, command)
);

-- The plugin file that last ran as each group, and when a host last stopped the group on purpose.
CREATE TABLE semel.group_run (
    consumer_group  text COLLATE "C" PRIMARY KEY,
    plugin          text NOT NULL,
    stopped_at      timestamptz
);
