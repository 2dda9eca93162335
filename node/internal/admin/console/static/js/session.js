// What the page has fetched, or been told, belongs to one user. A module that keeps any of it says here how to forget it.
import { state } from "./state.js";

const forgetters = [];
let current = 0;

export const onForget = (forget) => void forgetters.push(forget);

// watchSession gives a function that tells whether the user has changed since, so that a late answer can be dropped.
export function watchSession() {
  const began = current;
  return () => began !== current;
}

export function setUser(user) {
  if (user?.name !== state.user?.name || user?.role !== state.user?.role) {
    current++;
    Object.assign(state, { status: null, layout: null, fleet: null, managed: [], notice: null });
    forgetters.forEach((forget) => forget());
  }
  state.user = user;
}
