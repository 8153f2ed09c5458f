-- The changes of the PostgreSQL migration with this number.
ALTER TABLE semel_position ADD COLUMN last_offset bigint;
ALTER TABLE semel_position ADD COLUMN last_epoch bigint;
ALTER TABLE semel_position ADD COLUMN last_hash bigint;
ALTER TABLE semel_position ADD COLUMN newest_time bigint;
ALTER TABLE semel_position ADD COLUMN pruned_time bigint;
ALTER TABLE semel_position ADD COLUMN start_time bigint;
ALTER TABLE semel_position ADD COLUMN unproven_to bigint;
ALTER TABLE semel_position ADD COLUMN stop_reason text;
ALTER TABLE semel_position ADD COLUMN pruned_at text;
