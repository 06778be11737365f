// The samples that this tab has gathered. The broker keeps none, so a chart begins when its page is first opened.

/** @typedef {{ at: number, values: Record<string, number> }} Sample */
/** @typedef {[at: number, value: number]} Point */

export const KEPT_SECONDS = 900;
const MAX_SUBJECTS = 32;
/** A rate over a shorter time is mostly noise. */
const MIN_STEP_MS = 700;
/** Over a longer step the tab was hidden or the broker away, and what happened is unknown. */
const MAX_STEP_MS = 5000;

/** @type {Map<string, Sample[]>} */
const subjects = new Map();

/**
 * Adds a sample, and gives all that are kept of its subject.
 * @param {string} subject
 * @param {Record<string, number>} values
 */
export function record(subject, values) {
  const at = Date.now();
  const samples = (subjects.get(subject) ?? []).filter((each) => each.at <= at && at - each.at <= KEPT_SECONDS * 1000);
  if (at - (samples.at(-1)?.at ?? 0) >= MIN_STEP_MS) samples.push({ at, values });
  // A map iterates in order of insertion, so its first subject is the one longest unseen.
  subjects.delete(subject);
  subjects.set(subject, samples);
  for (const stale of [...subjects.keys()].slice(0, -MAX_SUBJECTS)) subjects.delete(stale);
  return samples;
}

/**
 * @param {Sample[]} samples
 * @param {string} name
 * @returns {Point[]}
 */
export const levels = (samples, name) => samples.map(({ at, values }) => [at, values[name] ?? 0]);

/**
 * A counter's growth per second. It falls when a queue is deleted or the broker restarts, which is no rate at all.
 * @param {Sample[]} samples
 * @param {string} name
 * @returns {Point[]}
 */
export function rates(samples, name) {
  return levels(samples, name).flatMap(([at, value], index, all) => {
    const [then, before] = all[index - 1] ?? [0, 0];
    return at - then > MAX_STEP_MS || value < before ? [] : [[at, ((value - before) * 1000) / (at - then)]];
  });
}

/**
 * Splits a line where samples are missing.
 * @param {Point[]} points
 */
export function unbrokenRuns(points) {
  /** @type {Point[][]} */
  const runs = [];
  for (const [index, point] of points.entries()) {
    if (point[0] - (points[index - 1]?.[0] ?? 0) > MAX_STEP_MS) runs.push([]);
    runs.at(-1)?.push(point);
  }
  return runs;
}
