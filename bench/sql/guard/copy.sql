COPY semel.claim
    (consumer_group, plugin_version, source_type, event_id, payload_hash, aggregate_id, source_position)
FROM STDIN
