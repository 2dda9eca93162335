import { submitted } from "../actions.js";
import { call, hasLogin, setLogin } from "../api.js";
import { h } from "../dom.js";
import { alert, field } from "../parts.js";
import { refresh } from "../refresh.js";
import { setUser } from "../session.js";
import { redraw, state } from "../state.js";

let refusal = null; // null until the form has been sent
let checking = false;

async function logIn({ user, password }, admitted) {
  if (checking) return;
  [checking, refusal] = [true, ""];
  redraw();
  setLogin(user, password);
  try {
    setUser(await call("GET", "console/data/user", { slow: true }));
    admitted();
    [state.needsLogin, refusal] = [false, null];
    await refresh();
  } catch (error) {
    refusal = error.status === 401 ? "Wrong name, password or token." : `Could not log in: ${error.message}.`;
  }
  checking = false;
  redraw();
}

// admitted runs once the node has named the user, and before anything is drawn for them.
export function login(admitted) {
  const local = /^(localhost|127\.[\d.]+|\[::1\])$/.test(location.hostname);
  return h("form.card.login", { onsubmit: submitted((fields) => logIn(fields, admitted)) },
    h("h1", null, "Log in"),
    h("p.muted", null, "As one of this site's users. For a token, leave the name empty. A site with no users admits only its own machine."),
    field("Name", h("input", { name: "user", autocomplete: "username", autocapitalize: "none", autofocus: true })),
    field("Password or token", h("input", { name: "password", type: "password", autocomplete: "current-password", required: true })),
    alert(refusal ?? (hasLogin() && "The node no longer accepts your login.")),
    location.protocol === "http:" && !local && h("p.caution", { key: "plain" }, "This page is not on HTTPS, so the password travels in the clear."),
    h("button.primary", null, checking ? "Checking…" : "Log in"));
}
