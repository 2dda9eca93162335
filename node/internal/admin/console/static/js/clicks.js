// A node can answer between the two halves of a double click, and the second would then land on the next row's button.
// So a button takes neither the second click, nor a key that is held down.

const doubleMillis = 500;
const doublePixels = 8;
let last = null;

// Not every phone counts a double tap in detail. A click that the keyboard made has a detail of 0.
function repeats(event) {
  const before = last;
  last = event.detail > 0 && event.target.closest("button") ? event : null;
  const near = before && event.timeStamp - before.timeStamp < doubleMillis && Math.hypot(event.clientX - before.clientX, event.clientY - before.clientY) < doublePixels;
  return event.detail > 1 || (event.detail === 1 && near);
}

function cancel(event) {
  event.preventDefault();
  event.stopPropagation();
}

export function ignoreRepeats() {
  addEventListener("click", (event) => repeats(event) && event.target.closest("button:not([data-repeats])") && cancel(event), { capture: true });
  addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.target.matches("button, input") && cancel(event), { capture: true });
}
