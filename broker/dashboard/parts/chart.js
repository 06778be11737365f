// A chart of lines over time. Its legend gives the values at the point that the pointer or the arrow keys have picked.

/** @import { Child } from "../core/markup.js" */

import { h } from "../core/dom.js";
import { localTime } from "../core/format.js";

/** @typedef {{ label: string, color: string, values: number[] }} Line */
/**
 * The times that all lines of a panel's charts share, in milliseconds.
 * @typedef {{
 *   from: number, to: number, step: number, times: number[], picked?: number, pick(index?: number): void,
 * }} Timeline
 */
/** @typedef {{ value: (value: number) => string, tick: (value: number) => string, steps?: number[] }} Scale */

const TICKS = 4;
const ROUND_STEPS = Array.from({ length: 15 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

/** @type {(title: string, lines: Line[], scale: Scale, timeline: Timeline) => Child} */
export function chart(title, lines, scale, timeline) {
  const { times, picked, pick } = timeline;
  const index = picked ?? times.length - 1;
  const highest = Math.max(0, ...lines.flatMap((line) => line.values));
  const top = TICKS * ((scale.steps ?? ROUND_STEPS).find((step) => TICKS * step >= highest) ?? highest / TICKS);
  const readings = lines.map(({ values }) => (index < 0 ? "–" : scale.value(values[index] ?? 0)));
  const legend = lines.map(({ label, color }, line) =>
    h("li", {}, h("i", { style: `background: ${color}` }), `${label} `, h("b", {}, readings[line])),
  );
  const when = index < 0 ? "" : localTime(times[index] ?? 0);
  const slider = {
    role: "slider",
    tabindex: "0",
    "aria-label": `${title} at a time`,
    "aria-valuemax": Math.max(times.length - 1, 0),
    "aria-valuenow": Math.max(index, 0),
    "aria-valuetext": `${when}: ${lines.map(({ label }, line) => `${label} ${readings[line]}`).join(", ")}`,
    onpointermove: (/** @type {PointerEvent} */ event) => pick(nearest(event, timeline)),
    onkeydown: (/** @type {KeyboardEvent} */ event) => move(event, index, timeline),
    onpointerleave: () => pick(),
    onblur: () => pick(),
  };
  const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => h("span", {}, scale.tick(top - (top / TICKS) * tick)));
  return h(
    "figure",
    { class: "chart", "aria-label": title },
    h("figcaption", {}, h("h3", {}, title), picked !== undefined && h("time", {}, when), h("ul", {}, legend)),
    h("div", { class: "value-axis", "aria-hidden": "true" }, ticks),
    h("div", { class: "plot", ...slider }, drawing(lines, top, timeline)),
    h("div", { class: "time-axis", "aria-hidden": "true" }, timeLabels(timeline)),
  );
}

/**
 * It is drawn on a square of 100 by 100, which the style sheet stretches.
 * @type {(lines: Line[], top: number, timeline: Timeline) => Child}
 */
function drawing(lines, top, { from, to, step, times, picked }) {
  const x = (/** @type {number} */ time) => ((100 * (time - from)) / (to - from)).toFixed(2);
  const trace = (/** @type {number[]} */ values) =>
    times.map((time, index) => {
      const y = (100 - (100 * (values[index] ?? 0)) / top).toFixed(2);
      // A line is broken where the broker has no samples.
      const isJoined = time - (times[index - 1] ?? -Infinity) < 2 * step;
      return isJoined ? `L${x(time)} ${y}` : `M${x(Math.max(time - step, from))} ${y}H${x(time)}`;
    });
  const grid = Array.from({ length: TICKS + 1 }, (_, tick) => `M0 ${(100 / TICKS) * tick}H100`);
  return h(
    "svg",
    { viewBox: "0 0 100 100", preserveAspectRatio: "none" },
    h("path", { class: "grid", d: grid.join("") }),
    lines.map(({ label, color, values }) =>
      h("path", { "data-line": label, stroke: color, d: trace(values).join("") }),
    ),
    picked !== undefined && h("path", { class: "cursor", d: `M${x(times[picked] ?? 0)} 0V100` }),
  );
}

/** @param {Timeline} timeline */
function timeLabels({ from, to }) {
  const weekday = to - from > 12 * 3_600_000 ? "short" : undefined;
  const label = (/** @type {number} */ time) =>
    h("span", {}, new Date(time).toLocaleTimeString(undefined, { weekday, hour: "numeric", minute: "2-digit" }));
  return [from, (from + to) / 2, to].map(label);
}

/** @type {(event: PointerEvent, timeline: Timeline) => number | undefined} */
function nearest({ clientX, currentTarget }, { from, to, times }) {
  const { left, width } = /** @type {Element} */ (currentTarget).getBoundingClientRect();
  const distances = times.map((time) => Math.abs(time - from - ((to - from) * (clientX - left)) / width));
  return times.length > 0 ? distances.indexOf(Math.min(...distances)) : undefined;
}

/** @type {(event: KeyboardEvent, index: number, timeline: Timeline) => void} */
function move(event, index, { times, pick }) {
  /** @type {Record<string, number>} */
  const targets = { ArrowLeft: index - 1, ArrowRight: index + 1, PageUp: index - 10, PageDown: index + 10 };
  const target = { ...targets, Home: 0, End: times.length }[event.key];
  if (target === undefined || times.length === 0) return;
  event.preventDefault();
  pick(Math.min(Math.max(target, 0), times.length - 1));
}
