-- The columns and tables of the PostgreSQL migration with this number.
ALTER TABLE semel_position ADD is_reset boolean;
ALTER TABLE semel_claim ADD repaired_at text;
ALTER TABLE semel_claim ADD repair_version text;
ALTER TABLE semel_claim ADD erased_key bigint;

CREATE TABLE semel_operator_action (
    id              text PRIMARY KEY,
    command         text NOT NULL,
    consumer_group  text,
    actor           text NOT NULL,
    detail          text,
    started_at      text NOT NULL,
    finished_at     text,
    result          text
);
CREATE INDEX semel_operator_action_by_time ON semel_operator_action (started_at);

CREATE TABLE semel_operator_pause (
    consumer_group  text NOT NULL,
    command         text NOT NULL,
    action_id       text NOT NULL,
    PRIMARY KEY (consumer_group, command)
);

CREATE TABLE semel_group_run (
    consumer_group  text PRIMARY KEY,
    plugin          text NOT NULL,
    stopped_at      text
);
