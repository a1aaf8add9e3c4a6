// Unpacks the columns of numbers that `packed.rs` writes.

/**
 * @typedef {object} Packed
 * @property {number} length
 * @property {string[]} planes Each has one byte of every number, in Base64. The highest is first.
 */

/** @type {Packed} */
export const NO_ROWS = { length: 0, planes: [] };

/**
 * @param {string} text In Base64.
 * @returns {Uint8Array<ArrayBuffer>}
 */
export function bytesOf(text) {
  // Browsers have had this since 2025, and it is many times as fast.
  const fromBase64 = Reflect.get(Uint8Array, "fromBase64");
  if (fromBase64) return fromBase64(text);
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let place = 0; place < bytes.length; place++) bytes[place] = characters.charCodeAt(place);
  return bytes;
}

/**
 * @param {Int32Array} column
 * @param {Uint8Array} bytes
 */
function appendBytes(column, bytes) {
  for (let row = 0; row < bytes.length; row++) column[row] = (column[row] << 8) | bytes[row];
}

/** @param {Packed} packed */
export function unpackIndices({ length, planes }) {
  const column = new Int32Array(length);
  const [highest, ...lower] = planes.map(bytesOf);
  if (highest) column.set(highest);
  for (const bytes of lower) appendBytes(column, bytes);
  return column;
}

/** @param {Packed} packed */
export function unpackAmounts({ length, planes }) {
  const column = new Float64Array(length);
  const [highest, ...lower] = planes.map(bytesOf);
  if (highest) column.set(highest);
  for (const bytes of lower) {
    for (let row = 0; row < length; row++) column[row] = column[row] * 256 + bytes[row];
  }
  return column;
}
