// A table that becomes a list of cards at phone width.

/** @import { Child } from "../core/markup.js" */

import { h } from "../core/dom.js";
import { empty } from "./panels.js";

/**
 * `kind` is the cells' class: `number` aligns right, and `buttons` and `check` show no label. On a phone, `long`
 * has twice the room and `wide` a line of its own.
 * @template Row
 * @typedef {[label: string, cell: (row: Row) => Child, kind?: "number" | "long" | "wide" | "buttons" | "check"]} Column
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {{ key: (row: Row, index: number) => string | number, columns: Column<Row>[], ifEmpty: Child }} shape
 */
export function table(rows, { key, columns, ifEmpty }) {
  if (rows.length === 0) return empty(ifEmpty);
  const head = columns.map(([label, , kind]) => h("th", { scope: "col", class: kind }, h("span", {}, label)));
  const body = rows.map((row, index) => {
    const cells = columns.map(([label, cell, kind]) => h("td", { class: kind, "data-label": label }, cell(row)));
    return h("tr", { key: key(row, index) }, cells);
  });
  return h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
}
