// The engine prepares each function and built-in when it is first used. Every event starts from a
// snapshot of the build, and would be the first, unless the build has used them already.

import { lift } from "./event.js";
import { column, greatest, insert, localTime, update, upsert } from "./index.js";
import { serve } from "./read-event.js";

/** @import { Event } from "semel" */
/** @import { Internals } from "./internals.js" */

const SAMPLES = ['{"text":"a","integer":1,"flag":true,"nothing":null,"list":[]}', '{"é€":1e400}'];
const EVENT_BYTES = 80;

/**
 * Runs the SDK's own functions on sample events. It runs none of the project's code.
 * @param {Internals} internals
 */
export function warmUp(internals) {
  // The host's functions cannot be called during the build.
  const originals = { ...internals };
  internals.upsert = internals.updateIf = () => 0;
  const empty = internals.realloc(0, 0, 8, 2 * EVENT_BYTES);
  new Uint8Array(internals.memory.buffer, empty, EVENT_BYTES).fill(0);
  for (const sample of SAMPLES) {
    const payload = () => new TextEncoder().encode(sample);
    serve(internals, (source) => writeSample(lift({ ...source, payload })))(empty, empty + EVENT_BYTES);
  }
  Object.assign(internals, originals);
}

/** @param {Event} event */
function writeSample(event) {
  const row = { ...event.json(), time: event.time, header: event.header("") ? 1 : 0.5 };
  const when = [column("").oneOf(["a"], "ignore"), column("").lessThan(1, "ignore")];
  upsert("", row, row, { newer: row, initial: row });
  insert("", row, { day: greatest(localTime(event.time, "UTC").date.toLowerCase()) });
  update("", row, row, { when });
}
