// Pages of a list that the node searches. A page is read when asked for, and not at each refresh, so it holds still.
import { h } from "./dom.js";
import { loader } from "./loader.js";
import { button, reveal } from "./parts.js";
import { onForget } from "./session.js";

// fetchPage(address, query, wanted) answers with { messages, next }.
export function pager(fetchPage) {
  const pages = loader();
  let address, filter, trail; // the trail has where each page after the first began
  const reset = (to = null, wanted = {}) => {
    [address, filter, trail] = [to, wanted, []];
    pages.clear();
  };
  reset();
  onForget(reset);

  async function read() {
    if (!address) return;
    const [asked, query] = [address, { ...filter, ...(trail.length > 0 && { after: trail.at(-1) }) }];
    await pages.load(JSON.stringify(asked), (wanted) => fetchPage(asked, query, wanted));
  }

  // A page that a change has emptied gives way to the one before.
  async function reread() {
    await read();
    while (trail.length > 0 && pages.of(JSON.stringify(address)).value?.messages.length === 0) {
      trail.pop();
      await read();
    }
  }

  const turn = (to) => (event) => {
    reveal(event.target.closest(".card"));
    trail = to;
    pages.clear();
    read();
  };

  return {
    reread,
    open(to, wanted) {
      reset(to, wanted);
      return read();
    },
    of: (to) => ({ ...pages.of(JSON.stringify(to)), filter, filtered: Object.keys(filter).length > 0, number: trail.length + 1 }),
    footer: (next) => h("footer.tools", null,
      trail.length > 0 && button("Previous", turn(trail.slice(0, -1)), { "data-repeats": true }),
      (trail.length > 0 || next) && h("span.muted", null, `Page ${trail.length + 1}`),
      next && button("Next", turn([...trail, next]), { "data-repeats": true })),
  };
}

// A search box's own cross clears it without submitting its form.
export const submitIfCleared = (event) => event.target.value === "" && event.target.form.requestSubmit();
