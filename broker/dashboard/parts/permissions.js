// What a user or a role allows: as a summary, and as the fields of a dialog.

/** @import { Role } from "../core/model.js" */
/** @import { Fields, Options } from "./controls.js" */

import { h } from "../core/dom.js";
import { field, linesOf, select, sideBySide, textArea } from "./controls.js";
import { badge, code, muted } from "./text.js";

/** @type {Options} */
const LEVELS = [
  ["", "None"],
  ["monitor", "Monitor: sees counts"],
  ["read-only", "Read-only: sees messages too"],
  ["full", "Full: may change things"],
];
const EXAMPLE = '{"allow": "consume", "queues": ["orders"]}';

/** @param {Role} own */
export function permissionSummary({ permissions, virtual_hosts, regex_permissions, mosquitto_acl }) {
  const words = (/** @type {Role["permissions"][number]} */ rule) =>
    Object.entries(rule).map(([key, value]) => `${key} ${[value].flat().join(", ")}`);
  const lines = [
    ...permissions.map((rule) => words(rule).join("; ")),
    ...(virtual_hosts ? [`in ${virtual_hosts.join(", ")}`] : []),
  ];
  const imported = [
    regex_permissions && badge("plain", "RabbitMQ permissions"),
    mosquitto_acl && badge("plain", "Mosquitto ACL"),
  ];
  return lines.length > 0 || imported.some(Boolean)
    ? [lines.map((line) => h("div", {}, code(line))), imported]
    : muted("none");
}

/** @param {Role} [own] */
export const permissionFields = (own) => [
  field("Admin level", select(LEVELS, { name: "admin", value: own?.admin ?? "" })),
  field(
    "Rules",
    textArea("permissions", 4, {
      placeholder: EXAMPLE,
      value: own?.permissions.map((rule) => JSON.stringify(rule)).join("\n"),
    }),
    "One a line, in JSON: allow or deny publish, consume, configure or all, on queues, topics or exchanges.",
  ),
  sideBySide(
    field(
      "Virtual hosts",
      textArea("virtual_hosts", 2, { value: own?.virtual_hosts?.join("\n") }),
      "Patterns, one a line.",
    ),
    field(
      "MQTT client ids",
      textArea("client_ids", 2, { value: own?.client_ids?.join("\n") }),
      "Any, if this is empty.",
    ),
  ),
];

/**
 * The keys that the fields set. A list that is left empty keeps meaning none, if that is what it meant.
 * @param {Fields} fields
 * @param {Role} [own]
 */
export function permissionsOf(fields, own) {
  const list = (/** @type {"virtual_hosts" | "client_ids"} */ key) => {
    const lines = linesOf(fields(key)).map((line) => line.trim());
    return lines.length > 0 || own?.[key]?.length === 0 ? lines : null;
  };
  const rule = (/** @type {string} */ line) => {
    try {
      return JSON.parse(line);
    } catch {
      throw new Error(`The rule ${line} is not JSON, such as ${EXAMPLE}.`);
    }
  };
  const permissions = linesOf(fields("permissions")).map(rule);
  return {
    admin: fields("admin") || null,
    permissions,
    virtual_hosts: list("virtual_hosts"),
    client_ids: list("client_ids"),
  };
}
