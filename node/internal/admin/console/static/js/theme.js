import { h } from "./dom.js";
import { redraw } from "./state.js";

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null; // the browser forbids storage, so a choice lasts until the page closes
  }
}

function show(theme) {
  root.dataset.theme = theme;
  redraw();
}

const restore = () => show(withStorage((storage) => storage.getItem("ferry-theme")) ?? systemTheme());
system.addEventListener("change", restore);
restore();

// Choosing the system's own theme goes back to following the system.
export function themeButton() {
  const other = root.dataset.theme === "dark" ? "light" : "dark";
  const onclick = () => {
    withStorage((storage) => (other === systemTheme() ? storage.removeItem("ferry-theme") : storage.setItem("ferry-theme", other)));
    show(other);
  };
  const label = `Switch to the ${other} theme`;
  return h("button.quiet.theme", { type: "button", onclick, title: label, "aria-label": label },
    h("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, h("circle", { cx: 8, cy: 8, r: 6.5 }), h("path", { d: "M8 1.5a6.5 6.5 0 0 1 0 13z" })));
}
