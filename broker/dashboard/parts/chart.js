// A live chart. The broker draws the samples as SVG; the legend gives the newest values as text.

/** @import { Point } from "../core/history.js" */

import { h } from "../core/dom.js";
import { unbrokenRuns } from "../core/history.js";

/** @typedef {{ label: string, color: number[], points: Point[] }} Line */

const TIMEOUT_MS = 5000;

/** @type {WeakMap<Element, string>} What each plot was last asked to show. */
const requested = new WeakMap();

/**
 * @param {string} title
 * @param {Line[]} lines
 * @param {(value: number) => string} format
 * @param {number} seconds How far back it reaches.
 */
export function chart(title, lines, format, seconds) {
  const legend = lines.map(({ label, color, points }) => {
    const newest = points.at(-1);
    const swatch = h("i", { style: `background: rgb(${color})` });
    return h("li", {}, swatch, `${label} `, h("b", {}, newest ? format(newest[1]) : "–"));
  });
  const paint = (/** @type {HTMLElement} */ plot) => draw(plot, lines, seconds);
  return h(
    "figure",
    { class: "chart", "aria-label": title },
    h("figcaption", {}, h("h3", {}, title), h("ul", {}, legend)),
    h("div", { class: "plot", "aria-hidden": "true", paint }),
  );
}

/**
 * @param {HTMLElement} plot
 * @param {Line[]} lines
 * @param {number} seconds
 */
function draw(plot, lines, seconds) {
  const now = Math.max(...lines.map((line) => line.points.at(-1)?.[0] ?? 0));
  const runs = lines.flatMap(({ color, points }) =>
    unbrokenRuns(points.filter(([at]) => now - at <= seconds * 1000)).map((run) => ({
      color,
      points: run.map(([at, value]) => [now - at, Math.round(value * 10) / 10]),
    })),
  );
  const wanted = JSON.stringify({ width: plot.clientWidth, height: plot.clientHeight, seconds, lines: runs });
  if (requested.get(plot) === wanted) return;
  requested.set(plot, wanted);

  // The page may not parse a string as markup, and unlike `fetch` this hands over a document.
  const request = new XMLHttpRequest();
  request.open("POST", "dashboard/chart");
  request.setRequestHeader("content-type", "application/json");
  request.timeout = TIMEOUT_MS;
  request.onload = () => {
    const drawing = request.responseXML?.documentElement;
    if (drawing && requested.get(plot) === wanted) plot.replaceChildren(drawing);
  };
  request.send(wanted);
}
