// Run from the repository's root, to which these patterns are relative.
import js from "@eslint/js";
import globals from "globals";

const WAYS_TO_WRITE_MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "write"];

export default [
  js.configs.recommended,
  {
    rules: {
      eqeqeq: "error",
      // Prettier does not wrap comments or strings.
      "max-len": ["error", 100],
      "no-eval": "error",
      "no-nested-ternary": "error",
      "no-return-assign": ["error", "always"],
      "no-undef": "error",
      "no-unused-expressions": "error",
      "no-unused-vars": "error",
      "no-var": "error",
      "one-var": ["error", "never"],
      "prefer-const": "error",
    },
  },
  {
    files: ["src/output/report/html/*.js"],
    languageOptions: { sourceType: "module", globals: globals.browser },
    rules: {
      "max-lines": ["error", 300],
      "no-restricted-imports": [
        "error",
        { patterns: [{ regex: "^(?!page/)", message: "The page has only page/NAME.js." }] },
      ],
      "no-restricted-properties": [
        "error",
        ...WAYS_TO_WRITE_MARKUP.map((property) => ({ property, message: "Names are untrusted." })),
      ],
    },
  },
  {
    files: ["tests/viewer/*"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
