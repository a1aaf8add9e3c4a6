#!/usr/bin/env bash
# Builds the Java library with warnings as errors, and runs its unit tests, Javadoc and Checkstyle.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

java_library verify
say "the Java library has passed its checks"
