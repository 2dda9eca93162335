import { onForget } from "./session.js";
import { redraw } from "./state.js";

// A loader holds one view's own data. It never shows what was fetched for another key or user, and drops late answers.
export function loader() {
  let latest = 0;
  let held = {}; // { key, value, error, loading }
  const clear = () => {
    latest++;
    held = {};
  };
  onForget(clear);

  // fetchValue gets a function that tells whether its answer is still wanted.
  async function load(key, fetchValue) {
    const turn = ++latest;
    const wanted = () => turn === latest;
    held = { ...(held.key === key && held), key, loading: true };
    redraw();
    const result = await Promise.resolve(wanted).then(fetchValue).then((value) => ({ value }), (error) => ({ error: error.message }));
    if (wanted()) held = { key, ...result };
    redraw();
  }

  return {
    clear,
    load,
    of: (key) => (held.key === key ? held : {}),
    // poll is load for a timer. It lets a slow answer arrive, instead of asking again.
    poll: (key, fetchValue) => (held.key === key && held.loading ? undefined : load(key, fetchValue)),
  };
}
