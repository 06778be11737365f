// From the first page: find a poison message, read why it failed, redrive it, and watch the lag reach zero.

import { button, follow, see, seeFigure, withDashboard } from "./browser.js";

await withDashboard(async (page) => {
  await seeFigure(page, "Dead letters", 1);
  // Otherwise the worker would be done before the lag could be seen.
  await follow(page, "billing");
  await button(page, "Pause").click();
  await button(page, "Resume").waitFor();

  await follow(page, "Overview");
  await follow(page, "Show the dead letters");
  await page.getByRole("row", { name: /orders:0.*rejected.*no such customer.*billing/ }).waitFor();
  await follow(page, "orders:0");
  await page.getByRole("region", { name: "Why it failed" }).getByText("no such customer").waitFor();
  // Indented, and not rounded to the nearest number that JavaScript has.
  await see(page, '"customer": 9007199254740993');

  await button(page, "Redrive").click();
  await see(page, "Redrove 1 dead letter.");
  await see(page, "No dead letters.");

  await follow(page, "Groups");
  await follow(page, "billing");
  await seeFigure(page, "Lag", 1);
  await button(page, "Resume").click();
  await seeFigure(page, "Lag", 0);
  await see(page, "caught up");
  const backlog = page.getByRole("figure", { name: "Backlog" });
  await backlog.getByText("Lag 0").waitFor();

  await follow(page, "Overview");
  await see(page, "all clear");
});
