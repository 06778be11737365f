// Who is using the page, and what the broker lets them do.

/** @import { Login } from "./model.js" */

/** @type {Login | null | undefined} Null if the broker wants a sign-in, and undefined until it has answered. */
export let login;

/** @param {Login | null} answer */
export function setLogin(answer) {
  login = answer?.admin === "none" ? null : answer;
}

/** The page offers nothing that the broker would refuse. */
export const may = {
  look: () => Boolean(login),
  readMessages: () => login?.admin === "read-only" || login?.admin === "full",
  change: () => login?.admin === "full",
  /** Topics, sessions and bridges are in the virtual host `/`. */
  useMqtt: () => Boolean(login?.virtual_hosts.includes("/")),
  seeCluster: () => Boolean(login?.clustered && login.has_every_host),
  seeUsers: () => may.readMessages() && Boolean(login?.has_every_host),
  changeUsers: () => Boolean(login?.administers_everything),
};
