-- The reason as the page shows it: its first line, without a record's values. Where it is null,
-- the page guesses from `reason`.
ALTER TABLE semel.failed_event ADD public_reason text;
ALTER TABLE semel.pause ADD public_reason text;
