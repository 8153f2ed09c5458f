// The benchmark's workload: one write for each order that is placed.

import { handler, upsert } from "semel";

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
        { customer, total, currency, status: "placed", updated_at: event.time },
        { newer: { version }, initial: { placed_at: event.time } },
      );
    },
  },
});
