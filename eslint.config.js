import js from '@eslint/js'
import globals from 'globals'

export default [
  { ignores: ['bin/', 'dist/', 'js/types/', 'internal/server/clientjs/bundle.mjs'] },
  js.configs.recommended,
  {
    rules: {
      eqeqeq: 'error',
      'no-shadow': 'error',
      'no-var': 'error',
      'prefer-const': 'error',
    },
  },
  {
    // Tests and examples hold code for both Node and pages.
    files: ['**/*.test.mjs', '**/test/**', 'examples/**'],
    languageOptions: { globals: { ...globals.node, ...globals.browser, Hermod: 'readonly' } },
  },
  { files: ['js/client.mjs', 'js/react.mjs', 'js/src/**'], languageOptions: { globals: globals['shared-node-browser'] } },
  { files: ['examples/**/*.jsx'], languageOptions: { parserOptions: { ecmaFeatures: { jsx: true } } } },
  { files: ['js/build.mjs'], languageOptions: { globals: globals.node } },
  { files: ['internal/server/admin/console/**'], languageOptions: { globals: globals.browser } },
]
