-- The changes of the PostgreSQL migration with this number.
ALTER TABLE semel_failed_event ADD public_reason text;
ALTER TABLE semel_pause ADD public_reason text;
