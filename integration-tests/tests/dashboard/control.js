// Redrive, pause, publish and seek each happen once, and do what the page has said.

/** @import { Locator } from "playwright-core" */

import assert from "node:assert/strict";
import { api, publish, withDeadLetters } from "./broker.js";
import { agree, button, open, see, seeFigure, seeOutcome, withDashboard } from "./browser.js";

await withDeadLetters("orders", 4);
const group = () => api("GET", "/queues/orders/groups/default");

await withDashboard(
  async (page) => {
    /** @type {(control: Locator, apart: number) => Promise<void>} */
    async function clickTwice(control, apart) {
      await control.click({ trial: true });
      const { x, y, width, height } = (await control.boundingBox()) ?? assert.fail();
      // The page's own timer spaces the clicks, so a busy machine cannot stretch them apart.
      await page.evaluate(
        async ([x = 0, y = 0, apart]) => {
          const click = () => /** @type {HTMLElement} */ (document.elementFromPoint(x, y)).click();
          const pause = new Promise((resolve) => setTimeout(resolve, apart));
          click();
          await pause;
          click();
        },
        [x + width / 2, y + height / 2, apart],
      );
      await button(page, "Delete").click({ trial: true });
    }

    await page.goto("#/queues/orders/dead-letters");
    await clickTwice(button(page, "Redrive orders:0"), 80);
    await clickTwice(button(page, "Redrive orders:1"), 250);
    assert.equal((await api("GET", "/queues/orders")).dead_letters, 2);

    await page.goto("#/queues/orders/publish");
    await clickTwice(button(page, "Publish"), 150);
    await page.goto("#/queues/orders/groups/default");
    await clickTwice(button(page, "Pause"), 250);
    assert.deepEqual([(await group()).paused, (await group()).lag], [true, 3]);

    // The broker is slow.
    const release = new AbortController();
    await page.route("**/resume*", (route) => release.signal.addEventListener("abort", () => route.continue()));
    const asked = page.waitForRequest("**/resume*");
    await button(page, "Resume").click();
    await asked;
    await see(page, "Working…");
    assert.deepEqual(await Promise.all(["Resume", "Seek"].map((name) => button(page, name).isEnabled())), [
      false,
      false,
    ]);
    await page.waitForResponse(/status/);
    release.abort();
    await seeOutcome(page, "good", "Resumed default.");

    const dialog = await open(page, "Seek", { "Move to": "An offset", Offset: "1798761600" });
    await see(dialog, "write a Unix time as timestamp=<ms>");
    assert.equal(await button(dialog, "Seek").isEnabled(), false);
    await dialog.getByLabel("Move to").selectOption("A time");
    // In Tokyo, half an hour ago is in the future for a broker that would read it as UTC.
    await dialog.getByLabel("Local time").fill(new Date(Date.now() + 8.5 * 3_600_000).toISOString().slice(0, 16));
    await see(dialog, "It skips 0 messages");
    await dialog.getByLabel("Move to").selectOption("next");
    await see(dialog, "It destroys 3 messages.");
    await publish("orders");
    await see(dialog, "It destroys 4 messages.");
    await agree(dialog);
    await seeFigure(page, "Lag", 0);
  },
  { timezoneId: "Asia/Tokyo" },
);
