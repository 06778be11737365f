// The address after `#`: a path of percent-encoded names, and a query that holds the virtual host and any filters.

import { login } from "./login.js";
import { refresh } from "./view.js";

const defaultVhost = () => (login?.virtual_hosts.includes("/") ? "/" : (login?.virtual_hosts[0] ?? "/"));

export function here() {
  const [, path = "", search] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const query = new URLSearchParams(search);
  return { path: path.split("/").map(decode), query, vhost: query.get("vhost") ?? defaultVhost() };
}

/** @param {string} name */
export const parameter = (name) => here().query.get(name) ?? "";

/**
 * An address within the present virtual host, unless `query` names another.
 * @param {(string | number)[]} path
 * @param {Record<string, string>} query
 */
export function href(path, query = {}) {
  const given = Object.entries({ vhost: here().vhost, ...query });
  const needed = given.filter(
    ([name, value]) => value !== "" && !(name === "vhost" && value === "/" && defaultVhost() === "/"),
  );
  return `#/${path.map(encodeURIComponent).join("/")}${needed.length ? `?${new URLSearchParams(needed)}` : ""}`;
}

/** @type {(...address: Parameters<typeof href>) => void} */
export const go = (path, query) => location.assign(href(path, query));

/**
 * Changes filters without adding to the browser's history.
 * @param {Record<string, string>} changes
 */
export function setParameters(changes) {
  const { path, query } = here();
  history.replaceState(null, "", href(path, { ...Object.fromEntries(query), ...changes }));
  refresh();
}

/** @param {string} name */
function decode(name) {
  try {
    return decodeURIComponent(name);
  } catch {
    // Typed by hand, with a bare `%`.
    return name;
  }
}
