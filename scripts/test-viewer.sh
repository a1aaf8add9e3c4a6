#!/usr/bin/env bash
# Checks the format of the HTML page's sources, lints and type-checks them, and then tests the page in Chromium.
# With JITPROF_BROWSER=firefox, it tests only the page's main features, in Firefox. Arguments go to node's test runner.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

need_node_modules
tests=tests/viewer

run_tests() { node --test --test-concurrency=1 --test-reporter=spec "$@"; }

if [ "${JITPROF_BROWSER:-}" = firefox ]; then
    have firefox-esr || need_packages firefox-esr
    run_tests "$@" "$tests"/{questions,tasks,jit}.test.mjs
    exit
fi

have chromium || need_packages chromium
PATH=$ROOT/$tests/node_modules/.bin:$PATH
prettier --check --print-width 100 src/output/report/html/*.{js,css} "$tests"/*.{js,mjs}
eslint --max-warnings 0 --config "$tests/eslint.config.js" src/output/report/html "$tests"
tsc --noEmit -p "$tests/tsconfig.page.json"
tsc --noEmit -p "$tests/tsconfig.json"
run_tests "$@" "$tests"/*.test.mjs
