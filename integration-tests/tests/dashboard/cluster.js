// Node 1 leads, node 3 is down, and the page is node 2's. Then node 1 goes too.

import assert from "node:assert/strict";
import { api, ask, broker, until } from "./broker.js";
import { button, confirm, follow, region, row, see, signIn, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await see(region(page, "Needs attention"), /Node 3 .* If one more node fails, the cluster stops./);
  await follow(page, "Show the cluster");
  await see(page, "2 of 3");
  await row(page, /^3 .* Silent/).waitFor();
  await confirm(page, "Make node 2 the leader");
  await row(page, /^2 .* Leader/).waitFor();

  await ask("kill 1");
  await see(page, "No leader");
  await follow(page, "Overview");
  await page.reload();
  await see(page, "The cluster has no leader");
  const cookie = (await page.context().cookies()).map(({ name, value }) => `${name}=${value}`).join("; ");
  await button(page, "Sign out").click();
  await signIn(page, "operator");
  await follow(page, "Cluster");
  await row(page, /^1 .* Unknown/).waitFor();
  assert.equal(await page.getByText("Up", { exact: true }).count(), 0);

  // The next leader learns of the sign-out.
  for (const command of ["start 1", "start 3"]) {
    await ask(command);
    await until(() => api("GET", "/status").then(Boolean, () => false));
    await until(async () => (await fetch(`${broker.url}/api/v1/status`, { headers: { cookie } })).status === 401);
  }
});
