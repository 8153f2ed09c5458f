INSERT INTO semel.claim
    (consumer_group, plugin_version, source_type, event_id, payload_hash, aggregate_id, source_position)
SELECT ?, ?, 'kafka', unnest(?::text[]), unnest(?::bigint[]), unnest(?::text[]), unnest(?::text[])
ON CONFLICT DO NOTHING
RETURNING event_id
