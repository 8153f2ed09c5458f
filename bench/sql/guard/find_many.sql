SELECT event_id FROM semel.claim WHERE consumer_group = ? AND event_id = ANY (?::text[])
