-- A hash of which log held the record. An id that is made of the record's position includes it.
ALTER TABLE semel.failed_event ADD record_log bigint;
ALTER TABLE semel.replay_event ADD record_log bigint;
