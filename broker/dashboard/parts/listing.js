// Paging, searching and sorting of the API's lists. The broker does the work, so a list may be of any length.

/** @import { Query } from "../core/api.js" */
/** @import { Page } from "../core/model.js" */
/** @import { Options } from "./controls.js" */

import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { count } from "../core/format.js";
import { parameter, setParameters } from "../core/place.js";
import { refresh } from "../core/view.js";
import { button, chooser, input } from "./controls.js";

export const PAGE_SIZE = 50;

/** @template {Omit<Page<unknown>, "total"> & { total?: number }} Reply */
export class Listing {
  #route;
  #filters = "";
  /** @type {string[]} The cursors that led to the present page. */
  #trail = [];

  /** @param {string} route */
  constructor(route) {
    this.#route = route;
  }

  /**
   * Other filters start again at the first page, and a page that has been emptied gives way to the one before.
   * @param {Query} filters
   * @returns {Promise<Reply>}
   */
  async load(filters = {}) {
    if (this.#filters !== JSON.stringify(filters)) [this.#filters, this.#trail] = [JSON.stringify(filters), []];
    for (;;) {
      const trail = this.#trail;
      /** @type {Reply} */
      const page = await get(this.#route, { ...filters, limit: PAGE_SIZE, cursor: trail.at(-1) });
      if (page.items.length > 0 || page.next !== null || trail.length === 0) return page;
      if (this.#trail === trail) this.#trail = trail.slice(0, -1);
    }
  }

  /** @param {Reply} page */
  pager({ next, total }) {
    const trail = this.#trail;
    if (trail.length === 0 && next === null) return null;
    const turnTo = (/** @type {string[]} */ cursors) => () => {
      this.#trail = cursors;
      refresh();
    };
    return h(
      "footer",
      { class: "pager" },
      h(
        "span",
        { class: "muted" },
        `Page ${count(trail.length + 1)}`,
        total !== undefined && ` · ${count(total)} in all`,
      ),
      button("Previous", turnTo(trail.slice(0, -1)), { off: trail.length === 0 }),
      // Until the next page has loaded, `next` is the cursor that was just followed.
      button("Next", turnTo([...trail, next ?? ""]), { off: next === null || next === trail.at(-1) }),
    );
  }
}

/** @param {string} label */
export function searchBox(label) {
  const oninput = (/** @type {{ target: HTMLInputElement }} */ event) => setParameters({ search: event.target.value });
  const value = parameter("search");
  return input("search", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

/**
 * @param {Options} orders
 * @param {string} chosen
 */
export const sortChooser = (orders, chosen) => chooser("Sort by", orders, chosen, (sort) => setParameters({ sort }));

/**
 * @param {string} plural
 * @param {string} otherwise What to say when nothing is being searched for.
 */
export const nothingFound = (plural, otherwise) => (parameter("search") ? `No ${plural} match the search.` : otherwise);
