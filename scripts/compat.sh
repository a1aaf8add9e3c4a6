#!/usr/bin/env bash
# Checks that what was written against each release still works, and that what each stored still opens.
# It builds the releases from git. It makes a container, so it runs as root. docs/reliability.md has the promises.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/compat/interface.sh
. "$ROOT/scripts/compat/interface.sh"
# shellcheck source=scripts/compat/stored.sh
. "$ROOT/scripts/compat/stored.sh"

NEW=$TARGET/release/jitprof
JDK=$TOOLS/jdk21

choose_release() {
    OLD_SOURCE=$TOOLS/release-$1
    OLD=$OLD_SOURCE/bin/jitprof
}

is_first_release() { [ "$OLD_SOURCE" = "$TOOLS/release-${RELEASES[0]}" ]; }

# run COMMAND...: runs it, and shows its messages only if it fails.
run() {
    "$@" 2>"$WORK/stderr" || die "$* failed: $(cat "$WORK/stderr")"
}

# start_jvm COMMAND...: starts a program that prints "ready", and waits for that. Its pid is then in JVM.
start_jvm() {
    "$@" >"$WORK/jvm.out" 2>&1 &
    JVM=$!
    until grep -qs '^ready' "$WORK/jvm.out"; do
        kill -0 "$JVM" || die "$* ended: $(cat "$WORK/jvm.out")"
        sleep 0.05
    done
}

stop_jvm() {
    kill -KILL "$JVM"
    wait "$JVM" 2>/dev/null || true
    rm -f "$WORK/jvm.out" "/tmp/.java_pid$JVM"
    JVM=
}

clean_up() {
    local status=$?
    [ -z "${JVM:-}" ] || stop_jvm
    if [ "$status" = 0 ]; then rm -r "$WORK"; else say "the files are in $WORK"; fi
}

if [ "${1:-}" != --built ]; then
    need_basics
    need_packages procps util-linux
    need_jdk 21
    need_pprof
    (cd "$ROOT" && cargo build --quiet --locked --release)
    for release in "${RELEASES[@]}"; do
        need_release "$release"
        choose_release "$release"
        check_rust_api
        as_root env JITPROF_TOOLS="$TOOLS" CARGO_TARGET_DIR="$TARGET" "$0" --built "$release"
        say "compatible with $release"
    done
    exit
fi

choose_release "$2"
WORK=$(mktemp -d /var/tmp/jitprof-compat.XXXXXXXX)
trap clean_up EXIT
cd "$WORK"
unset JITPROF_AGENT JITPROF_OPTIONS JAVA_TOOL_OPTIONS
export JITDUMPDIR=$WORK XDG_DATA_HOME=$WORK CLASSPATH=$WORK/classes
run "$JDK/bin/javac" -g -d classes "$OLD_SOURCE"/java-tests/demo/*.java
# Each command unpacks its agent to the same lasting path.
cp "$("$OLD" agent-path)" old-agent.so
cp "$("$NEW" agent-path)" new-agent.so

check_flags
check_agent_options
check_variables
check_mixed_releases
check_stored_files
# The first release had neither samplers of its own, nor flight recordings, nor watch.
if ! is_first_release; then
    run "$JDK/bin/javac" -g -d classes -sourcepath "$OLD_SOURCE/java-tests" "$OLD_SOURCE"/java-tests/{Watched,Contention}.java
    check_own_formats
fi
