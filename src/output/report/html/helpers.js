// Small tools that know nothing of profiles or of the page.

/** Stands for a missing node, box, function or depth. */
export const NONE = -1;

/**
 * @param {number} value
 * @param {number} lowest
 * @param {number} highest
 */
export function clamp(value, lowest, highest) {
  return Math.max(lowest, Math.min(highest, value));
}

/** @param {Float64Array} values */
export function indexOfLargest(values) {
  let largest = 0;
  for (let index = 1; index < values.length; index++) {
    if (values[index] > values[largest]) largest = index;
  }
  return largest;
}

/**
 * @param {Float64Array} values
 * @param {number} start
 * @param {number} end
 */
export function sumOf(values, start, end) {
  let sum = 0;
  for (let index = start; index < end; index++) sum += values[index];
  return sum;
}

/**
 * Makes a function that computes its result on the first call, and keeps it.
 * @template T
 * @param {() => T} compute
 * @returns {() => T}
 */
export function lazy(compute) {
  /** @type {T | undefined} */
  let value;
  return () => {
    value ??= compute();
    return value;
  };
}

/**
 * Makes a function that calls `compute` only when its arguments differ from those of its last call.
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(...inputs: Inputs) => Result} compute
 * @returns {(...inputs: Inputs) => Result}
 */
export function rememberLast(compute) {
  /** @type {{inputs: Inputs, result: Result} | undefined} */
  let last;
  return (...inputs) => {
    if (!last || last.inputs.some((input, index) => input !== inputs[index])) {
      last = { inputs, result: compute(...inputs) };
    }
    return last.result;
  };
}
