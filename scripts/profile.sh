#!/usr/bin/env bash
# Sets up what is missing, builds jitprof, and profiles a command, or an example if none is given.
#
#   scripts/profile.sh [-- java ...]          prints the top methods, and writes the flame graph profile.html
#   scripts/profile.sh --stock [-- java ...]  uses only the agent and stock perf
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

stock=false
if [ "${1:-}" = --stock ]; then
    stock=true
    shift
fi
[ "${1:-}" != -- ] || shift
[[ ${1:-} != -* ]] || { say "usage: $0 [--stock] [-- java ...]"; exit 2; }

need_basics
cargo build --locked --release --manifest-path "$ROOT/Cargo.toml"
if [ $# = 0 ]; then
    "${JAVA_HOME:+$JAVA_HOME/bin/}javac" -g -d "$TARGET/example" "$ROOT/java-tests/Example.java"
    set -- "${JAVA_HOME:+$JAVA_HOME/bin/}java" -cp "$TARGET/example" Example
fi

status=0
if $stock; then
    chains=(-g)
    [ "$(id -u)" = 0 ] || chains+=(--user-callchains)
    JAVA_TOOL_OPTIONS="\"-agentpath:$TARGET/release/libjitprof.so\" ${JAVA_TOOL_OPTIONS:-}" \
        perf record -k mono "${chains[@]}" -F 997 -o perf.data -- "$@" || status=$?
    perf inject -j -i perf.data -o perf.jit.data
    # perf pads each name to the longest, and adds empty columns for figures that were not recorded.
    perf report -i perf.jit.data --stdio --no-children --sort symbol -g none |
        awk '/%/ && !/^#/ && shown++ < 20 { sub(/[ -]+$/, ""); print }'
    say "for call stacks: perf report -i perf.jit.data"
else
    start=$(mktemp)
    trap 'rm -f "$start"' EXIT
    "$TARGET/release/jitprof" record -- "$@" || status=$?
    [ profile.html -nt "$start" ] || exit "$status"
    "$TARGET/release/jitprof" report --top 12 2>/dev/null
    say "the flame graph is $PWD/profile.html"
fi
exit "$status"
