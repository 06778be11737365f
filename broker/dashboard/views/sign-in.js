// The form that is shown in place of everything else until the user has signed in.

/** @import { Fields } from "../parts/controls.js" */

import { Refusal, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { visible } from "../core/format.js";
import { go, here } from "../core/place.js";
import { checkLogin } from "../core/view.js";
import { act, isBusy } from "../parts/actions.js";
import { field, form, input } from "../parts/controls.js";
import { brand } from "../parts/shell.js";

let failure = "";

export function signInPage() {
  const content = [
    brand(),
    h("h1", {}, "Sign in"),
    field("Name", input("name", { autocomplete: "username", autofocus: true })),
    field("Password", input("password", { type: "password", autocomplete: "current-password", required: true })),
    failure && h("p", { class: "notice bad", role: "alert" }, visible(failure)),
    h("button", { class: "primary", "aria-disabled": isBusy() && "true" }, "Sign in"),
  ];
  const submit = (/** @type {Fields} */ fields) => act(() => signIn(fields), fail);
  return h(
    "main",
    { key: "sign-in", id: "content", tabindex: "-1" },
    form(submit, { class: "panel form sign-in" }, content),
  );
}

/** @param {Fields} fields */
async function signIn(fields) {
  failure = "";
  await send("POST", "/login", { name: fields("name"), password: fields("password") });
  if (here().path[0] === "sign-in") go([]);
  checkLogin();
  return "Signed in.";
}

/** @param {unknown} error */
function fail(error) {
  const isNoAdministrator = error instanceof Refusal && error.code === "denied";
  failure = isNoAdministrator
    ? "This user may not use the dashboard, which needs admin: monitor, read-only or full."
    : `Could not sign in: ${error instanceof Error ? error.message : error}`;
}
