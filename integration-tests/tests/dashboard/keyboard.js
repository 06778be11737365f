// No mouse: Tab reaches every control, and neither a refresh nor a dialog loses the focus or what was typed.

/** @import { Locator } from "playwright-core" */

import assert from "node:assert/strict";
import { button, see, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  const { keyboard } = page;
  const link = (/** @type {string} */ name) => page.getByRole("link", { name, exact: true }).last();
  const hasFocus = (/** @type {Locator} */ control) => control.evaluate((element) => element.matches(":focus-visible"));

  /** @param {Locator} control */
  async function tabTo(control) {
    for (let presses = 0; !(await hasFocus(control)); presses++) {
      assert.ok(presses < 60, `Tab does not reach ${control}`);
      await keyboard.press("Tab");
    }
  }

  /** @param {Locator} control */
  async function press(control) {
    await tabTo(control);
    await control.and(page.locator(":not([aria-disabled])")).waitFor();
    await keyboard.press("Enter");
  }

  await see(page, "No queues yet");
  await press(button(page, "Skip to content"));
  await keyboard.press("Tab");
  assert.ok(await hasFocus(button(page, /^Copy/).first()));

  await press(link("Queues"));
  await press(button(page, "New queue"));
  await keyboard.type("orders\n");
  await page.getByRole("heading", { name: "orders" }).waitFor();

  await press(link("Publish"));
  await tabTo(page.getByLabel("Body"));
  await keyboard.type("typed across ");
  for (const _ of [1, 2]) await page.waitForResponse(/\/status/);
  await keyboard.type("a refresh");
  await press(button(page, "Publish"));
  await see(page, "Published to orders");

  await press(button(page, "Purge"));
  assert.ok(await hasFocus(button(page, "Cancel")), "Enter twice must not destroy anything");
  await keyboard.press("Escape");
  assert.ok(await hasFocus(button(page, "Purge")));

  await tabTo(page.getByLabel("Find a message by id"));
  await keyboard.type("orders:0\n");
  await page.getByRole("region", { name: "Body" }).getByText("typed across a refresh").waitFor();

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await press(button(page, "Switch between light and dark"));
  await page.reload();
  assert.notEqual(await background(), light);
});
