-- The changes of the PostgreSQL migration with this number.
ALTER TABLE semel_failed_event ADD record_log bigint;
ALTER TABLE semel_replay_event ADD record_log bigint;
