// The storage of a call tree's boxes: one typed array for each field, indexed by box.

/** @param {number} capacity */
export function newBoxColumns(capacity) {
  return {
    method: new Int32Array(capacity),
    kind: new Int32Array(capacity),
    parent: new Int32Array(capacity),
    /** The root box is row 0, so a stack of n frames ends in row n. */
    row: new Int32Array(capacity),
    /** This is NONE until the box has been expanded. */
    firstChild: new Int32Array(capacity),
    childEnd: new Int32Array(capacity),
    /** The box's run of the tree's `stacks` is from this place up to `stackEnd`. */
    firstStack: new Int32Array(capacity),
    stackEnd: new Int32Array(capacity),
    before: new Float64Array(capacity),
    after: new Float64Array(capacity),
    variance: new Float64Array(capacity),
    /** The box's position, in the units of `SampleSelection.breadth`. */
    left: new Float64Array(capacity),
    breadth: new Float64Array(capacity),
  };
}

/**
 * Replaces each column with one that is twice as long.
 * @param {ReturnType<typeof newBoxColumns>} boxes
 */
export function growBoxColumns(boxes) {
  const larger = newBoxColumns(boxes.row.length * 2);
  const columns = /** @type {(keyof typeof boxes)[]} */ (Object.keys(boxes));
  for (const column of columns) larger[column].set(boxes[column]);
  Object.assign(boxes, larger);
}
