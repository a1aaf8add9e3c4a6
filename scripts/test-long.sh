#!/usr/bin/env bash
# Runs the tests that scripts/test.sh has no time for: more JDKs and perf versions, aarch64, Firefox, and slow ones.
# With a regular expression, it runs only the end-to-end tests whose names match, whether quick or long.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/testing.sh
. "$ROOT/scripts/testing.sh"

install() {
    need_test_tools
    try_to need_arm_jvm
    try_to need_native_memory_tools
    try_to need_jars org.junit.platform:junit-platform-console-standalone:1.11.4
    have firefox-esr || try_to need_packages firefox-esr
}

begin_testing
stage installing install
stage building build_e2e
wanted=${1:-^long }
plan_e2e | grep -E -- "$wanted" >"$SCRATCH/wanted" || die "no test matches $wanted"
export JITPROF_ARM_AGENT=$TARGET/cross/aarch64-unknown-linux-gnu/release/libjitprof.so
if grep -q ' aarch64::' "$SCRATCH/wanted"; then stage "building for aarch64" try_to build_arm_agent; fi
stage "the end-to-end tests" run_e2e together "$wanted"
stage "the tests that measure" run_e2e alone "$wanted"
if [ $# = 0 ]; then
    JITPROF_BROWSER=firefox stage "the page in Firefox" if_at_hand firefox-esr if_at_hand tests/viewer/node_modules scripts/test-viewer.sh
fi
end_testing
