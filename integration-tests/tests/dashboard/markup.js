// Every place that shows what a client wrote shows it as text, and links that hold it lead where they should.

import assert from "node:assert/strict";
import { button, follow, see, withDashboard } from "./browser.js";

const markup = process.env.MARKUP ?? assert.fail();
const twoLines = `${markup}\nnext`;
const oneLine = `${markup}\\nnext`;

await withDashboard(async (page) => {
  /** @type {(region: string, text: string, times?: number) => Promise<void>} */
  async function shows(region, text, times = 1) {
    const within = page.getByRole("region", { name: region, exact: true });
    await within
      .getByText(text, { exact: true })
      .nth(times - 1)
      .waitFor();
    assert.equal(await page.locator("img:not(.brand img), [onerror]").count(), 0);
  }

  await see(page.getByRole("region", { name: "Needs attention" }), "<img src=x onerror=alert(1)>");
  await shows("Groups by lag", markup, 2);
  await follow(page, "Groups");
  await shows("Groups", markup, 2);
  await follow(page, markup);
  await shows("Members", markup);
  await shows("Pending deliveries", markup);
  assert.equal(await page.title(), `${markup} on ${markup} · Weir`);

  await follow(page, `${markup}:1`);
  await shows("In each group", markup, 2);
  await shows("Story", markup, 2);
  await shows("Properties", markup, 2);
  await shows("Headers", markup);
  assert.equal(await page.getByRole("region", { name: "Headers" }).locator("dd").innerText(), twoLines);
  assert.equal(await page.locator("pre").innerText(), twoLines);
  await follow(page, "Messages");
  await shows("Messages", oneLine);

  await follow(page, /^Dead letters/);
  await shows("Dead letters", oneLine);
  await page.getByRole("cell", { name: `rejected ${markup}`, exact: true }).waitFor();
  await follow(page, `${markup}:0`);
  await shows("Why it failed", markup, 2);

  await follow(page, "Connections");
  await page.getByRole("searchbox").fill(markup);
  await shows("Connections", markup);
  await follow(page, "Sessions");
  await shows("Sessions", markup, 2);
  await follow(page, "Exchanges");
  await shows("Exchanges", markup);
  await shows("Bindings", oneLine);

  const queue = `</td>${oneLine}`;
  await follow(page, "Queues");
  await shows("Queues", queue);
  await follow(page, queue);
  await page.getByRole("heading", { name: queue }).waitFor();
  await button(page, "Delete").click();
  await page
    .getByRole("dialog", { name: `Delete ${queue}?` })
    .getByRole("button", { name: "Delete" })
    .click();
  await see(page, `Deleted ${queue} and 0 messages.`);

  // Should a view ever try to parse a string, the browser refuses.
  const other = await page.context().browser()?.newPage();
  await other?.goto(page.url());
  const parse = async () => other?.evaluate((text) => document.body.insertAdjacentHTML("beforeend", text), markup);
  await assert.rejects(parse, /TrustedHTML/);
});
