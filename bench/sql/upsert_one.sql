INSERT INTO orders (status, id, customer, total, currency, version, placed_at, updated_at)
VALUES ('placed', ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT (id) DO UPDATE
SET customer = excluded.customer, total = excluded.total, currency = excluded.currency,
    status = excluded.status, version = excluded.version, updated_at = excluded.updated_at
WHERE orders.version < excluded.version
