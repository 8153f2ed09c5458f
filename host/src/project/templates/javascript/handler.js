import { handler, upsert } from "semel";

export default handler({
  group: "{{name}}",
  topics: ["orders"],
  tables: ["orders"],
  on: {
    OrderSaved(event) {
      const { id, version, total } = event.json();
      upsert("orders", { id }, { total }, { newer: { version } });
    },
  },
});
