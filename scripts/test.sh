#!/usr/bin/env bash
# Installs what is missing, then runs every check and test. With arguments, runs only the Rust tests that match.
# The tests make containers and other users' processes, so they run as root, through sudo if need be.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

need_basics
need_packages binutils cppcheck libtraceevent1 libxml2-utils llvm openssl procps protobuf-compiler shellcheck util-linux \
    liblz4-java libxerial-sqlite-jdbc-java libzstd-jni-java
have npm || need_packages nodejs npm
need_jdks
need_perf_agent
need_conda perf6.3 linux-perf=6.3
need_unpacked perf6.12 bookworm-backports amd64 linux-perf
need_pprof
need_arm_jvm

lint() {
    local scratch jni=(-I"$TOOLS/jdk17/include" -I"$TOOLS/jdk17/include/linux")
    scratch=$(mktemp -d)
    cargo fmt --check
    rustfmt --check --edition 2024 tests/fuzz/*.rs
    cargo clippy --quiet --locked --all-targets --test soak --test arm64 -- -D warnings
    cargo clippy --quiet --locked --lib --no-default-features -- -D warnings
    cargo clippy --quiet --locked --manifest-path tests/fuzz/Cargo.toml --target-dir "$TARGET" -- -D warnings
    shellcheck -x .ci/run scripts/*.sh scripts/compat/*.sh tests/arm64/*.sh
    find java-tests tests/e2e -name '*.java' -not -path '*/jdk25/*' -print0 |
        xargs -0 "$TOOLS/jdk17/bin/javac" -Xlint:all,-path -Werror -d "$scratch" \
            -cp /usr/share/java/zstd-jni.jar:/usr/share/java/lz4-java.jar
    "$TOOLS/jdk25/bin/javac" -Xlint:all -Werror -d "$scratch" java-tests/jdk25/*.java
    cc -fsyntax-only -Wall -Wextra -Wno-unused-parameter -Werror "${jni[@]}" java-tests/native/*.c
    cppcheck --quiet --error-exitcode=1 --enable=warning,portability -DJNIEXPORT= java-tests/native
    rm -r "$scratch"
}

if [ $# = 0 ]; then
    lint
    scripts/test-viewer.sh
fi
cargo build --quiet --locked --release --lib --examples
build_arm_agent
root_cargo test --locked --release --no-fail-fast -- "$@"
