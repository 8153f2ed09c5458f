-- For pgbench: what a hand-written consumer does for each event, without Kafka or a handler.
\set order random(1, 50000)
BEGIN;
INSERT INTO semel.claim (consumer_group, event_id, payload_hash, aggregate_id, source_type, source_position)
VALUES ('order-service', gen_random_uuid(), 1, md5(:order::text)::uuid, 'kafka', 'orders/0/100000')
ON CONFLICT DO NOTHING;
INSERT INTO orders VALUES (md5(:order::text)::uuid, 'customer-17', 59.90, 'EUR', 'placed', txid_current(), now(), now())
ON CONFLICT (id) DO UPDATE
SET customer = excluded.customer, total = excluded.total, currency = excluded.currency,
    status = excluded.status, version = excluded.version, updated_at = excluded.updated_at
WHERE orders.version < excluded.version;
COMMIT;
