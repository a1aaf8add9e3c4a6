#!/usr/bin/env bash
# Puts JVMs under strain with the agent loaded: scripts/soak.sh [long|short [TEST...]]. docs/reliability.md lists the strains.
# The long form runs each on every JDK and collector. The short form runs each once on each JDK, and smaller.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

export JITPROF_SOAK=${1:-long}
[[ $JITPROF_SOAK == long || $JITPROF_SOAK == short ]] || die "usage: $0 [long|short [TEST...]]"
need_basics
need_jdks
need_native_memory_tools
flags=(--nocapture)
[ "$JITPROF_SOAK" = short ] || flags+=(--include-ignored)
root_cargo test --locked --release --test soak -- "${flags[@]}" "${@:2}"
