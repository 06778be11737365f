// Node 1 leads, node 3 is down, and the page is node 2's.

import { confirm, follow, see, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await follow(page, "Cluster");
  await see(page, "2 of 3");
  await page.getByRole("row", { name: /^3 .* Silent/ }).waitFor();
  await confirm(page, "Make node 2 the leader");
  await page.getByRole("row", { name: /^2 .* Leader/ }).waitFor();
});
