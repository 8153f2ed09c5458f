SELECT count(*) FROM semel.claim WHERE consumer_group = ? AND event_id = ANY (?)
