// What the SDK takes from inside the bindings that jco generates, in order to do their work faster.
//
// Those bindings measure each string in an interpreted loop and allocate for it, which costs several
// times what a handler does. They do all the work if their insides are not the ones expected here.

import { upsert } from "#host";

/**
 * @typedef {(...parameters: number[]) => number} CoreFunction
 * @typedef {object} Internals
 * @property {{buffer: ArrayBuffer}} memory The component's memory. Its buffer changes when it grows.
 * @property {CoreFunction} realloc Allocates memory, which is freed when the component's call ends.
 * @property {CoreFunction} upsert
 * @property {CoreFunction} updateIf
 * @property {(handle: (event: number, result: number) => Promise<void>) => void} replaceHandle
 */

/** @returns {Internals | undefined} */
function find() {
  const db = "$import_semel_handler_db_0_2_0$";
  // Bindings without `$dealloc` are older, and free an event's memory in another way.
  const source = `if ($dealloc && export_handle.length === 2) return {
    memory: $memory, realloc: $realloc, upsert: ${db}upsert, updateIf: ${db}updateIf,
    replaceHandle(own) { export_handle = own; },
  };`;
  try {
    // The bindings run in a realm of their own, for which their functions' constructor compiles.
    return upsert.constructor(source)();
  } catch {
    return undefined;
  }
}

export const internals = find();
