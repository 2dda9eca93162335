import { redraw } from "./state.js";

// A loader holds one view's own data. It never shows what was fetched for another key, and drops late answers.
export function loader() {
  let latest = 0;
  let held = {};
  return {
    of: (key) => (held.key === key ? held : {}),
    async load(key, fetchValue) {
      const turn = ++latest;
      const result = await Promise.resolve().then(fetchValue).then((value) => ({ value }), (error) => ({ error: error.message }));
      if (turn === latest) held = { key, ...result };
      redraw();
    },
  };
}
