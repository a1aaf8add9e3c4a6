#!/usr/bin/env bash
# Installs what is missing, then runs the checks and the quick tests. scripts/test-long.sh has the rest.
# With a regular expression, it runs only the end-to-end tests whose names match, whether quick or long.
# Some tests make containers and other users' processes, so all run as root where sudo allows.
# Outside CI, what this machine cannot do is left out, and named at the end.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/testing.sh
. "$ROOT/scripts/testing.sh"

install() {
    need_test_tools
    try_to need_packages cppcheck shellcheck
}

# Neither clippy nor a unit test loads the agent that the command carries, and building it takes a minute.
quick_cargo() { JITPROF_SKIP_CARRIED_AGENT=1 cargo "$1" --quiet --locked "${@:2}"; }

lint_rust() {
    cargo fmt --check
    rustfmt --check --edition 2024 tests/fuzz/*.rs
    quick_cargo clippy --all-targets --test soak --test arm64 -- -D warnings
    quick_cargo clippy --lib --no-default-features -- -D warnings
    quick_cargo clippy --manifest-path tests/fuzz/Cargo.toml --target-dir "$TARGET" -- -D warnings
}

lint_java() {
    local jars=(/usr/share/java/{zstd-jni,lz4-java}.jar "$TOOLS"/jars/{flightrecorder,common}-9.1.2.jar "$TOOLS"/opentelemetry/*.jar
        "$TOOLS/jars/async-profiler-4.6.jar")
    find java-tests tests/e2e -name '*.java' -not -path '*/jdk25/*' -not -path '*/junit/*' -print0 |
        xargs -0 "$TOOLS/jdk17/bin/javac" -Xlint:all,-path -Werror -d "$SCRATCH" -sourcepath java/src/main/java -cp "$(IFS=: && echo "${jars[*]}")"
    "$TOOLS/jdk25/bin/javac" -Xlint:all -Werror -d "$SCRATCH" java-tests/jdk25/*.java
}

lint_c() {
    local headers=("$TOOLS"/jdk??/include)
    cc -fsyntax-only -Wall -Wextra -Wno-unused-parameter -Werror -I"${headers[0]}"{,/linux} java-tests/native/*.c
    c++ -fsyntax-only -Wall -Wextra -Werror java-tests/native/*.cpp
    cppcheck --quiet --error-exitcode=1 --enable=warning,portability -DJNIEXPORT= java-tests/native
}

lint_go() {
    "$TOOLS/go/bin/gofmt" -d tests/collector | diff /dev/null -
    own_go -C tests/collector vet -trimpath
}

check_other_languages() {
    if_at_hand shellcheck shellcheck -x .ci/run scripts/*.sh scripts/compat/*.sh tests/arm64/*.sh
    if_at_hand "$TOOLS/jdk17" if_at_hand "$TOOLS/jdk25" if_at_hand "$TOOLS/jars" \
        if_at_hand "$TOOLS/opentelemetry" if_at_hand /usr/share/java/zstd-jni.jar lint_java
    if_at_hand mvn if_at_hand "$TOOLS/jdk17" scripts/test-java.sh
    if_at_hand cppcheck lint_c
    if_at_hand "$TOOLS/collector" lint_go
    if_at_hand chromium if_at_hand tests/viewer/node_modules scripts/test-viewer.sh
}

[ $# = 0 ] || exec "$ROOT/scripts/test-long.sh" "$1"
begin_testing
stage installing install
stage "linting Rust" lint_rust
stage "the unit tests" quick_cargo test --lib
# The compiler often uses only one core.
stage "the other languages and the page" check_other_languages &>"$SCRATCH/beside.log" &
stage building build_e2e
wait $! || is_failed=1
cat "$SCRATCH/beside.log"
[ -z "${is_failed:-}" ]
stage "the examples in comments" cargo test --quiet --locked --release --doc
stage "the end-to-end tests" run_e2e together '^quick '
stage "the tests that measure" run_e2e alone '^quick '
end_testing
