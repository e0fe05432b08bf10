// For all JavaScript and TypeScript outside console/. ESLint runs from the project's root.
import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  // The programs are samples that show a language to work, in its own idiom.
  { ignores: ["**/dist", "**/programs"] },
  js.configs.recommended,
  { files: ["**/*.{js,cjs,mjs}"], languageOptions: { globals: globals.node } },
  { files: ["**/deno_*.mjs"], languageOptions: { globals: globals.denoBuiltin } },
  // Tests that drive a browser pass it functions.
  { files: ["tests/**/*.{js,mjs}"], languageOptions: { globals: globals.browser } },
  {
    files: ["**/*.{ts,mts}"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: {
      parserOptions: { project: ["tsconfig.json", "tsconfig.users.json"], tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      "@typescript-eslint/no-floating-promises": [
        "error",
        { allowForKnownSafeCalls: [{ from: "package", package: "node:test", name: "test" }] },
      ],
    },
  },
);
