// The two commands on an empty broker's page work as they are shown, and the page follows.

import assert from "node:assert/strict";
import { execSync, spawn } from "node:child_process";
import { once } from "node:events";
import { see, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await see(page, "No queues yet");
  const [subscribe, publish = ""] = await page.locator("pre").allInnerTexts();
  const env = { ...process.env, WEIR_PASSWORD: "sesame" };
  const worker = spawn(`exec ${subscribe}`, { shell: true, env });
  try {
    await page.getByRole("row", { name: /workers orders caught up/ }).waitFor();
    execSync(publish, { env });
    const [job] = await once(worker.stdout, "data", { signal: AbortSignal.timeout(20_000) });
    assert.match(String(job), /^order 1/);
  } finally {
    worker.kill();
  }
});
