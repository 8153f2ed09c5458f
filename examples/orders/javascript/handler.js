// The order read model: one row per order, and a ledger of payments.

import { column, handler, insert, update, upsert } from "semel";

export default handler({
  group: "order-service",
  topics: ["orders"],
  tables: ["orders", "payments"],
  on: {
    OrderPlaced(event) {
      const { order_id, version, customer, total, currency } = event.json();
      upsert(
        "orders",
        { id: order_id },
        { customer, total, currency, placed_at: event.time },
        { newer: { placed_version: version } },
      );
      // A later event may have moved the status on, and the details above still apply.
      upsert(
        "orders",
        { id: order_id },
        { status: "placed", updated_at: event.time },
        { newer: { version }, ifStale: "ignore" },
      );
    },

    OrderPaid(event) {
      const { order_id, version, payment_id, amount } = event.json();
      // A late payment leaves the order alone, but still belongs in the ledger.
      update(
        "orders",
        { id: order_id },
        { status: "paid", updated_at: event.time },
        { newer: { version }, ifStale: "ignore" },
      );
      insert("payments", { id: payment_id }, { order_id, amount, paid_at: event.time });
    },

    OrderShipped(event) {
      const { order_id, version } = event.json();
      update(
        "orders",
        { id: order_id },
        { status: "shipped", updated_at: event.time },
        { newer: { version }, when: [column("status").oneOf(["paid", "shipped"], "retry-event")] },
      );
    },

    OrderCancelled(event) {
      const { order_id, version } = event.json();
      update(
        "orders",
        { id: order_id },
        { status: "cancelled", updated_at: event.time },
        { newer: { version }, when: [column("status").notEquals("shipped", "reject-event")] },
      );
    },
  },
});
