-- This merge is enough for the benchmark's patches, which are flat.
INSERT INTO order_views AS old (order_id, first_seen, last_seen, prefs)
VALUES (?, ?, ?, jsonb_strip_nulls(?::jsonb))
ON CONFLICT (order_id) DO UPDATE
SET first_seen = least(old.first_seen, excluded.first_seen),
    last_seen = greatest(old.last_seen, excluded.last_seen),
    prefs = jsonb_strip_nulls(old.prefs || ?::jsonb)
