import { redraw, state } from "./state.js";

const noticeMillis = 8000;
let busy = false;

// A failure stays until it is dismissed.
export function notify(text, failed = false) {
  const notice = { text, failed };
  state.notice = notice;
  if (!failed) setTimeout(() => state.notice === notice && dismiss(), noticeMillis);
  redraw();
}

export function dismiss() {
  state.notice = null;
  redraw();
}

// act runs one change at a time, so a double click does it once, and shows the sentence that it returns.
export async function act(change) {
  if (busy) return;
  busy = true;
  document.body.classList.add("busy");
  try {
    const outcome = await change();
    if (outcome) notify(outcome);
  } catch (error) {
    notify(error.status === 0 ? `No answer: ${error.message}. It may have been done all the same.` : `Not done: ${error.message}`, true);
  }
  busy = false;
  document.body.classList.remove("busy");
  redraw();
}

// ask resolves to whether the person agrees.
export function ask(text, verb) {
  return new Promise((answer) => {
    state.question = { text, verb, answer };
    redraw();
  });
}

// submitted makes a form's handler from a function of its fields.
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.target)));
};
