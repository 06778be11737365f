// On a phone, in the dark theme, every screen and each of its dialogs fits, is legible, and yields to the keyboard.

/** @import { Locator } from "playwright-core" */

import assert from "node:assert/strict";
import { api, publish, withDeadLetters } from "./broker.js";
import { signIn, withDashboard } from "./browser.js";

const LONG = "a-rather-long-name-that-somebody-has-given-to-the-object-in-production";

await withDeadLetters("orders", 1);
await publish("orders", 1, { headers: { delay: "1h", [LONG]: LONG } });
await publish(LONG);
await api("POST", "/exchanges", { name: LONG });
await api("POST", "/bindings", { source: LONG, destination: LONG, routing_key: LONG });
await api("PUT", `/schedules/${LONG}`, { cron: "0 3 * * *", queue: LONG });
await api("PUT", `/policies/${LONG}`, { pattern: LONG, settings: { retention: { max_age: "7d" } } });
await api("PUT", `/roles/${LONG}`, { permissions: [{ allow: "all", queues: [LONG] }] });
await api("POST", "/topics/messages", { topic: LONG, body: LONG.repeat(3), retain: true });

/**
 * Runs in the page. Gives what sticks out sideways, is too faint, or has no name.
 * @param {Element} root
 */
function flaws(root) {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  /** @param {string[]} layers Colours, from the back to the front. */
  function luminance(layers) {
    for (const color of layers) Object.assign(canvas ?? {}, { fillStyle: color }) && canvas?.fillRect(0, 0, 1, 1);
    const channels = [...(canvas?.getImageData(0, 0, 1, 1).data ?? [])].map(
      (value) => ((value / 255 + 0.055) / 1.055) ** 2.4,
    );
    return [0.2126, 0.7152, 0.0722].reduce((sum, weight, channel) => sum + weight * (channels[channel] ?? 0), 0.05);
  }
  /** @type {(element: Element | null) => string[]} */
  const backdrop = (element) =>
    element ? [...backdrop(element.parentElement), getComputedStyle(element).backgroundColor] : ["#fff"];
  return [...root.querySelectorAll("*")].flatMap((element) => {
    if (!element.checkVisibility()) return [];
    const hasText = [...element.childNodes].some((node) => node instanceof Text && node.data.trim());
    const [back, front] = [
      luminance(backdrop(element)),
      luminance([...backdrop(element), getComputedStyle(element).color]),
    ];
    const isNameless = element.matches("input, select, textarea") && !element.closest("label") && !element.ariaLabel;
    const found = [
      element.getBoundingClientRect().right > innerWidth + 1 && !element.closest("pre") && "too wide",
      hasText && Math.max(back, front) / Math.min(back, front) < 4.5 && "faint",
      element === document.body.firstElementChild && back > 0.2 && "light",
      isNameless && "nameless",
    ];
    return found.filter(Boolean).map((flaw) => `${flaw}: ${element.outerHTML.slice(0, 120)}`);
  });
}

await withDashboard(
  async (page) => {
    const CONTROLS = "a[href], button, input, select, textarea, summary, [tabindex='0']";

    /** @param {Locator} root */
    async function check(root) {
      assert.deepEqual(await root.evaluate(flaws), [], page.url());
      const unreached = await root.evaluateHandle((element, controls) => {
        const all = new Set([...element.querySelectorAll(controls)].filter((control) => control.checkVisibility()));
        const tick = () => all.delete(/** @type {Element} */ (document.activeElement));
        addEventListener("keyup", tick);
        return all;
      }, CONTROLS);
      const left = () => unreached.evaluate((all) => [...all].filter((it) => it.isConnected).map((it) => it.outerHTML));
      // A field for a time takes a press for each of its parts.
      for (let presses = (await left()).length + 20; presses > 0; presses--) await page.keyboard.press("Tab");
      assert.deepEqual(await left(), [], page.url());
    }

    await check(page.locator("body"));
    await signIn(page, "operator");
    await page.getByRole("heading", { name: "Overview" }).waitFor();
    await page.getByRole("figure", { name: "Backlog" }).waitFor();
    const sections = await page
      .locator(".top nav a")
      .evaluateAll((links) => links.map((link) => link.getAttribute("href")));
    assert.equal(sections.length, 14);
    const parts = [
      "",
      "/messages",
      "/messages/1",
      "/dead-letters",
      "/publish",
      "/settings",
      "/groups/default",
      ".dlq/messages/0",
    ];
    const opened = new Set();
    for (const address of [...sections, ...parts.map((part) => `#/queues/orders${part}`)]) {
      await page.goto(address ?? "");
      await page.locator("main h1").waitFor();
      await check(page.locator("body"));
      for (const opener of await page
        .getByRole("main")
        .getByRole("button", { name: /^(New |Change limits|Seek|Purge$)/ })
        .all()) {
        const label = await opener.innerText();
        if (opened.has(label)) continue;
        opened.add(label);
        await opener.press("Enter");
        await check(page.getByRole("dialog"));
        await page.keyboard.press("Escape");
      }
    }
    assert.equal(opened.size, 12);
  },
  { viewport: { width: 360, height: 740 }, colorScheme: "dark", user: null },
);
