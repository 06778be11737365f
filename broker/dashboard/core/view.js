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
 *   render(data: Data, status: Status, isStale: boolean): Child,
 * }} View
 */

/**
 * Lets the type checker carry the type of what `load` gives over to `render`.
 * @template Data
 * @param {View<Data>} view
 */
export const defineView = (view) => view;

/**
 * Loads and renders now, without waiting for the next second.
 * @returns {Promise<void>}
 */
export const refresh = () => new Promise((detail) => dispatchEvent(new CustomEvent("weir:refresh", { detail })));

/** Asks the broker again who the user is. */
export const checkLogin = () => dispatchEvent(new Event("weir:login"));

/** Renders what is already loaded. */
export const redraw = () => dispatchEvent(new Event("weir:redraw"));
