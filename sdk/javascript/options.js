// The check of a function's options.

/**
 * Returns the options if each has one of these names. A misspelt one would otherwise drop a condition
 * in silence.
 * @type {<T extends object>(options: T, names: string[]) => T}
 */
export function known(options, names) {
  const given = Object.keys(options);
  for (let index = 0; index < given.length; index++) {
    if (!names.includes(given[index])) throw new TypeError(`unknown option ${given[index]}: use ${names.join(", ")}`);
  }
  return options;
}
