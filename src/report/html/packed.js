// Unpacks the columns of numbers that `packed.rs` writes.

const BASE = 31;
const LAST_ZERO = "]".charCodeAt(0);
const EARLIER_ZERO = "=".charCodeAt(0);

/** @typedef {{length: number, digits: string}} Packed */

/**
 * @template {Int32Array | Float64Array} Column
 * @param {string} digits
 * @param {Column} column
 */
function unpackInto(digits, column) {
  let row = 0;
  let earlier = 0;
  for (let place = 0; place < digits.length; place++) {
    const code = digits.charCodeAt(place);
    if (code < LAST_ZERO) {
      earlier = (earlier + code - EARLIER_ZERO) * BASE;
    } else {
      column[row++] = earlier + code - LAST_ZERO;
      earlier = 0;
    }
  }
  return column;
}

/** @param {Packed} packed */
export function unpackIndices({ length, digits }) {
  return unpackInto(digits, new Int32Array(length));
}

/** @param {Packed} packed */
export function unpackAmounts({ length, digits }) {
  return unpackInto(digits, new Float64Array(length));
}
