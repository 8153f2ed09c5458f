// The host's functions in a plugin. In Node.js, package.json leads "#host" to testing/host.js instead.

import * as host from "semel:handler/host@0.2.0";
import { placeOf } from "./source-lines.js";

export { updateIf, upsert } from "semel:handler/db@0.2.0";
export { deriveId, log, setting } from "semel:handler/host@0.2.0";

/** False while module-level code runs, which is during the build, where there is no host. */
export let isBuilt = false;

/** The error for the first time zone that the project's own code asked for during the build. @type {Error | undefined} */
let tooEarly;

export function finishBuild() {
  // A library may have caught the error, and would then take the zone for invalid in every event.
  if (tooEarly) throw tooEarly;
  isBuilt = true;
}

/** @type {typeof host.utcOffset} */
export function utcOffset(zone, at) {
  if (isBuilt) return host.utcOffset(zone, at);
  const error = new Error(`module-level code runs during the build, where the time zone ${zone} is unknown: use it in a listener`);
  const place = placeOf(error);
  if (place) {
    error.message += ` (${place})`;
    tooEarly ??= error;
  }
  throw error;
}
