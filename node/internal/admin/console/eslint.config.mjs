// "make lint-console" installs ESLint into bin/tools, and runs it with this file.
import { createRequire } from "node:module";
import process from "node:process";

const tools = createRequire(process.argv[1]);

const noMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment", "parseFromString", "srcdoc"];

export default [
  tools("@eslint/js").configs.recommended,
  {
    languageOptions: { globals: tools("globals").browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-restricted-globals": ["error", "alert", "event", "name", "status"],
      "no-restricted-properties": ["error", ...noMarkup.map((property) => ({ property, message: "Build elements with h(), so that text stays text." }))],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
];
