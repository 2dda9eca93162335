import { onForget, watchSession } from "./session.js";
import { redraw, state } from "./state.js";

const noticeMillis = 8000;
const slowMillis = 400;
const unansweredStatuses = [0, 504];
let busy = false;

// The tone is "done", "working", "caution" or "failed". Only the first goes away by itself.
export function notify(text, tone = "done") {
  const notice = { text, tone };
  state.notice = notice;
  if (tone === "done") setTimeout(() => state.notice === notice && dismiss(), noticeMillis);
  redraw();
}

export function dismiss() {
  state.notice = null;
  redraw();
}

// caution is the outcome of a change that did less than the person may think.
export const caution = (text) => ({ text, tone: "caution" });

export const unanswered = (error) => unansweredStatuses.includes(error.status);

function failure(error) {
  if (!unanswered(error)) return { text: `Not done: ${error.message}`, tone: "failed" };
  return { text: `No answer: ${error.message}${error.status === 0 ? ". It may have been done all the same." : ""}`, tone: "failed" };
}

// act runs one change at a time, and shows the sentence or caution that it returns.
export async function act(change) {
  if (busy) return;
  busy = true;
  document.body.classList.add("busy");
  dismiss();
  const userChanged = watchSession();
  const slow = setTimeout(() => state.notice || userChanged() || notify("Working…", "working"), slowMillis);
  const outcome = await Promise.resolve().then(change).catch(failure);
  clearTimeout(slow);
  if (outcome && !userChanged()) notify(outcome.text ?? outcome, outcome.tone);
  else dismiss();
  busy = false;
  document.body.classList.remove("busy");
}

// ask resolves to whether the person agrees.
export function ask(text, verb) {
  return new Promise((resolve) => {
    const answer = (agrees) => {
      state.question = null;
      resolve(agrees);
      redraw();
    };
    state.question = { text, verb, answer };
    redraw();
  });
}

// A question is about what was on the screen when it was asked.
export const withdrawQuestion = () => state.question?.answer(false);
onForget(withdrawQuestion);

// submitted makes a form's handler from a function of its fields.
export const submitted = (handle) => (event) => {
  event.preventDefault();
  handle(Object.fromEntries(new FormData(event.target)));
};

export const download = (filename, fetchBlob) => act(async () => {
  const userChanged = watchSession();
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await fetchBlob());
  link.download = filename;
  if (!userChanged()) link.click();
  URL.revokeObjectURL(link.href);
});
