-- The given ids and payload hashes, and a number of random others, in a random order.
INSERT INTO semel.claim
    (consumer_group, plugin_version, source_type, event_id, payload_hash, aggregate_id, source_position)
SELECT ?::text, ?::text, 'kafka', id, hash, gen_random_uuid(), 'orders-before/0/' || row_number() OVER ()
FROM (SELECT * FROM unnest(?::text[], ?::bigint[])
      UNION ALL SELECT gen_random_uuid()::text, 0 FROM generate_series(1, ?::int)) AS ids (id, hash)
ORDER BY random()
