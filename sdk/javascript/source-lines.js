// Finds the project's own line in an error, by the table that bundle.mjs makes.

/**
 * The innermost line of the project's code in the error's stack, such as "handler.js:12".
 * @param {unknown} error
 */
export function placeOf(error) {
  const lines = [...String(Object(error).stack).matchAll(/\bmain\.js:(\d+):/g)];
  return lines.map(([, line]) => semelSourceLines[line]).find(Boolean);
}
