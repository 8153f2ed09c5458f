SELECT event_id, extract(epoch FROM pg_xact_commit_timestamp(xmin))::float8
FROM semel.claim
WHERE consumer_group = ?
