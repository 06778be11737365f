// Light or dark: as the system says, until the operator chooses the other.

import { button } from "./controls.js";

const STORAGE_KEY = "weir-theme";
const root = document.documentElement;

root.style.colorScheme = localStorage.getItem(STORAGE_KEY) ?? "";

function toggle() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  root.style.colorScheme = root.style.colorScheme === opposite ? "" : opposite;
  localStorage.setItem(STORAGE_KEY, root.style.colorScheme);
}

export const themeButton = () => button("◐", toggle, { label: "Switch between light and dark" });
