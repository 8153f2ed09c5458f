UPDATE semel.claim SET outcome = 'skipped' WHERE consumer_group = ? AND event_id = ?
