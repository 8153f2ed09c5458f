-- Billing's table. It also needs the outbox: `semel outbox create`.
CREATE TABLE invoices (
    order_id  uuid PRIMARY KEY,
    customer  text NOT NULL,
    amount    numeric(12, 2) NOT NULL
);

-- The table of accounts, which could as well be in another database.
CREATE TABLE receivables (
    invoice   uuid PRIMARY KEY,
    customer  text NOT NULL,
    amount    numeric(12, 2) NOT NULL
);
