// The broker's time. Ages are counted from it, since the browser's clock may be wrong.

let ahead = 0;

/** @param {string} timestamp What the broker's clock has just shown. */
export function setClock(timestamp) {
  ahead = Date.parse(timestamp) - performance.now();
}

export const now = () => performance.now() + ahead;
