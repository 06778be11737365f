// What the page asks of a broker with 1,000 queues, counted in virtual time.

import assert from "node:assert/strict";
import { button, follow, see, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await see(page, "in 1,000 queues");
  await follow(page, "Queues");
  await see(page, "Page 1 · 1,000 in all");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await button(page, "Next").click();
  await see(page, "q050");
  await page.getByRole("searchbox").fill("q999");
  await see(page, "q999");

  await page.route("**/api/**", (route) => route.abort());
  await see(page, "The broker is unreachable.");
  await page.unrouteAll();
  await page.getByRole("alert").waitFor({ state: "detached" });

  await page.clock.install();
  await page.goto("/");
  await see(page, "all clear");
  await page.clock.pauseAt(Date.now() + 60_000);
  // Counted in the page, where a request is seen as soon as it is made.
  const requests = await page.evaluateHandle(() => {
    const [made, original] = [/** @type {{ url: string, reply: Promise<Response> }[]} */ ([]), fetch];
    globalThis.fetch = (url, request) => {
      const reply = original(url, request);
      made.push({ url: String(url), reply });
      return reply;
    };
    return made;
  });
  const answered = () => requests.evaluate((made) => Promise.all(made.map(({ url, reply }) => reply.then(() => url))));
  // A headless browser has no tabs to switch between.
  const setHidden = (/** @type {boolean} */ hidden) =>
    page.evaluate((value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    }, hidden);

  await setHidden(true);
  await page.clock.runFor(60_000);
  assert.deepEqual(await answered(), []);

  await setHidden(false);
  for (let elapsed = 0; elapsed < 8500; elapsed += 100) {
    await answered();
    await page.clock.runFor(100);
  }
  const urls = await answered();
  const [rounds = 0, lists = 0] = ["/status", "/groups"].map(
    (route) => urls.filter((url) => url.includes(route)).length,
  );
  assert.ok(rounds >= 2 && rounds <= 9, `${rounds} rounds in under 9 seconds`);
  assert.ok(lists <= 3 && urls.length - rounds <= 9, `${urls} in under 9 seconds`);
  for (const url of urls.filter((each) => each.includes("/groups"))) assert.match(url, /limit=8\b/);
});
