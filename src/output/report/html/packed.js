// Unpacks the columns of numbers that `packed.rs` writes.

/**
 * @typedef {object} Packed
 * @property {number} length
 * @property {string[]} planes Each has one byte of every number, in Base64. The highest is first.
 */

/** @type {Packed} */
export const NO_ROWS = { length: 0, planes: [] };

/**
 * @template {Int32Array | Float64Array} Column
 * @param {string[]} planes
 * @param {Column} column
 */
function unpackInto(planes, column) {
  for (const plane of planes) {
    const bytes = atob(plane);
    for (let row = 0; row < column.length; row++) {
      column[row] = column[row] * 256 + bytes.charCodeAt(row);
    }
  }
  return column;
}

/** @param {Packed} packed */
export function unpackIndices({ length, planes }) {
  return unpackInto(planes, new Int32Array(length));
}

/** @param {Packed} packed */
export function unpackAmounts({ length, planes }) {
  return unpackInto(planes, new Float64Array(length));
}
