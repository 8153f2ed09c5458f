-- Cheaper than ON CONFLICT. If two consumers race, the primary key refuses one, which tries again.
INSERT INTO semel.claim
    (consumer_group, plugin_version, source_type, event_id, payload_hash, aggregate_id, source_position)
SELECT *
FROM (SELECT ?::text AS name, ?::text, 'kafka', unnest(?::text[]) AS id,
             unnest(?::bigint[]), unnest(?::text[]), unnest(?::text[])) AS batch
-- The OFFSET keeps this a lookup for each id, where a join could read the whole guard.
WHERE NOT EXISTS (SELECT FROM semel.claim WHERE consumer_group = name AND event_id = id OFFSET 0)
RETURNING event_id
