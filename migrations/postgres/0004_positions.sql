-- The last record that has an outcome. If Kafka has another at its offset, the partition was cut.
ALTER TABLE semel.position ADD COLUMN last_offset bigint;
ALTER TABLE semel.position ADD COLUMN last_epoch bigint;
ALTER TABLE semel.position ADD COLUMN last_hash bigint;

-- These times are microseconds since 1970, as in failed_event.record_time.
-- The latest timestamp of any record that the group has read.
ALTER TABLE semel.position ADD COLUMN newest_time bigint;
-- No record with a later timestamp has lost its guard row.
ALTER TABLE semel.position ADD COLUMN pruned_time bigint;
-- With start = "latest", until the partition is first read: earlier records are passed over.
ALTER TABLE semel.position ADD COLUMN start_time bigint;

-- From next_offset up to this offset, a record is applied only if it is later than pruned_time.
ALTER TABLE semel.position ADD COLUMN unproven_to bigint;
-- Why the partition waits for an operator. Null if it does not.
ALTER TABLE semel.position ADD COLUMN stop_reason text;

-- When a host last began to prune the group. Only the group's first partition has it.
ALTER TABLE semel.position ADD COLUMN pruned_at timestamptz;
