// What a view is, and how it asks to be shown again.

/** @import { Child } from "./markup.js" */
/** @import { Status } from "./model.js" */

/**
 * One page. It lasts, with whatever it remembers, until the address names another.
 * @template Data
 * @typedef {{
 *   title: string,
 *   section: string,
 *   needsNoLeader?: boolean,
 *   load(): Promise<Data>,
 *   render(data: Data, status: Status): Child,
 * }} View
 */

/**
 * Lets the type checker carry the type of what `load` gives over to `render`.
 * @template Data
 * @param {View<Data>} view
 */
export const defineView = (view) => view;

/** Loads and renders now, without waiting for the next second. */
export const refresh = () => dispatchEvent(new Event("weir:refresh"));

/** Renders what is already loaded. */
export const redraw = () => dispatchEvent(new Event("weir:redraw"));
