// Users and roles.

/** @import { Page, Role, User } from "../core/model.js" */

import { path, send } from "../core/api.js";
import { login, may } from "../core/login.js";
import { parameter } from "../core/place.js";
import { checkLogin, defineView } from "../core/view.js";
import { act, actionButton } from "../parts/actions.js";
import { field, input, linesOf, textArea } from "../parts/controls.js";
import { ask, confirmThen } from "../parts/dialog.js";
import { Listing, nothingFound, searchBox } from "../parts/listing.js";
import { nameField, nameWithOwner, save } from "../parts/named.js";
import { heading, listPanel, panel } from "../parts/panels.js";
import { permissionFields, permissionSummary, permissionsOf } from "../parts/permissions.js";
import { table } from "../parts/table.js";
import { badge, name, none } from "../parts/text.js";

/** @type {typeof actionButton} */
const userButton = (text, onclick, look) => actionButton(text, onclick, { ...look, isAllowed: may.changeUsers });

export function users() {
  /** @type {Listing<Page<User>>} */
  const userList = new Listing("/users");
  /** @type {Listing<Page<Role>>} */
  const roleList = new Listing("/roles");
  return defineView({
    title: "Users",
    section: "users",
    load: () => Promise.all([userList.load({ search: parameter("search") }), roleList.load()]),
    render: ([users, roles]) => [
      heading({ title: "Users", actions: userButton("New user", () => editUser(), { kind: "primary" }) }),
      listPanel("Users", searchBox("Search users"), userTable(users.items), userList.pager(users)),
      panel(
        { title: "Roles", tools: userButton("New role", () => editRole()) },
        roleTable(roles.items),
        roleList.pager(roles),
      ),
    ],
  });
}

/** @param {User[]} rows */
function userTable(rows) {
  const title = (/** @type {User} */ user) => [
    nameWithOwner(user),
    user.disabled && badge("bad", "disabled"),
    !user.has_password && badge("plain", "no password"),
  ];
  return table(rows, {
    key: (user) => user.name,
    ifEmpty: nothingFound(
      "users",
      "No users, so every client may do everything. Make the first one a full administrator.",
    ),
    columns: [
      ["User", title, "wide"],
      ["Admin", ({ effective_admin }) => (effective_admin === "none" ? none() : effective_admin)],
      ["Roles", ({ roles }) => (roles.length > 0 ? name(roles.join(", ")) : none())],
      ["Own permissions", permissionSummary, "wide"],
      ["Actions", userButtons, "buttons"],
    ],
  });
}

/** @param {User} user */
function userButtons(user) {
  const route = path`/users/${user.name}`;
  const closes = "It closes the user's connections, and ends the user's sign-ins.";
  const enable = () => act(() => send("PATCH", route, { disabled: false }).then(() => `Enabled ${user.name}.`));
  const disable = () =>
    confirmThen("Disable", name(user.name), closes, (_, { insist }) =>
      send("PATCH", route, { disabled: true }, insist).then(() => `Disabled ${user.name}.`),
    );
  const remove = () =>
    confirmThen("Delete", name(user.name), closes, (_, { insist }) =>
      send("DELETE", route, undefined, insist).then(() => `Deleted ${user.name}.`),
    );
  const [verb, toggle] = user.disabled ? ["Enable", enable] : ["Disable", disable];
  return [
    userButton("Edit", () => editUser(user), { label: `Edit ${user.name}` }),
    userButton(verb, toggle, { label: `${verb} ${user.name}` }),
    userButton("Delete", remove, { kind: "danger", label: `Delete ${user.name}` }),
  ];
}

/** @param {User} [user] */
function editUser(user) {
  const hint = user
    ? "Leave it empty to keep it. A new one ends the user's sign-ins."
    : "Optional with a certificate or a token.";
  const content = [
    nameField(user),
    field("Password", input("password", { type: "password", autocomplete: "new-password" }), hint),
    field("Roles", textArea("roles", 2, { value: user?.roles.join("\n") }), "One a line."),
    permissionFields(user),
  ];
  const title = user
    ? ["Edit ", name(user.name)]
    : login?.has_users
      ? "New user"
      : "First user: all clients must then log in";
  ask({ title, content, verb: "Save" }, async (fields, { insist, isEdited }) => {
    const roles = linesOf(fields("roles")).map((role) => role.trim());
    const keys = { ...permissionsOf(fields, user), roles, password: fields("password") || undefined };
    const edited = Object.fromEntries(Object.entries(keys).filter(([key]) => isEdited(key)));
    if (user) await send("PATCH", path`/users/${user.name}`, edited, insist);
    else await send("POST", "/users", { name: fields("name"), ...keys }, insist);
    checkLogin();
    return `Saved ${user?.name ?? fields("name")}.`;
  });
}

/** @param {Role[]} rows */
function roleTable(rows) {
  return table(rows, {
    key: (role) => role.name,
    ifEmpty: "No roles.",
    columns: [
      ["Role", nameWithOwner, "wide"],
      ["Admin", ({ admin }) => admin ?? none()],
      ["Permissions", permissionSummary, "wide"],
      ["Actions", (role) => role.owner !== "built_in" && roleButtons(role), "buttons"],
    ],
  });
}

/** @param {Role} role */
function roleButtons(role) {
  const remove = () =>
    confirmThen("Delete", ["the role ", name(role.name)], "It is refused while a user has the role.", () =>
      send("DELETE", path`/roles/${role.name}`).then(() => `Deleted the role ${role.name}.`),
    );
  return [
    userButton("Edit", () => editRole(role), { label: `Edit the role ${role.name}` }),
    userButton("Delete", remove, { kind: "danger", label: `Delete the role ${role.name}` }),
  ];
}

/** @param {Role} [role] */
function editRole(role) {
  const title = role ? ["Edit the role ", name(role.name)] : "New role";
  ask({ title, content: [nameField(role), permissionFields(role)], verb: "Save" }, async (fields, agreed) => {
    // The whole role is replaced, so the keys that have no field must go back too.
    const { owner, name = fields("name"), ...others } = role ?? {};
    await save(path`/roles/${name}`, { keys: { ...others, ...permissionsOf(fields, role) }, isNew: !owner }, agreed);
    return `Saved the role ${name}.`;
  });
}
