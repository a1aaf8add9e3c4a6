#!/usr/bin/env bash
# Runs the tests of JDK 25 on later JDKs in its place: scripts/test-new-jdks.sh [RELEASE...]. The default is 26 and 27.
# They come from Debian's unstable suite, which changes daily, so scripts/test.sh leaves this out.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"
[ $# -gt 0 ] || set -- 26 27
# The tests that every JDK has, and those that rest on the JVM's stubs and signals. Neither a container's user nor an
# image that jlink makes can reach the C library that these JDKs are given.
tests=(::jdk25 virtual_threads gaps:: signal:: whole_stacks_with --skip containers:: --skip wherever_the_flag_came_from)

need_basics
need_packages patchelf
need_jdks
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Such a JDK needs a newer C library than the machine has, so its programs get that of its suite.
need_new_jdk() {
    local prefix=$TOOLS/sid-jdk$1 libraries program
    [ ! -e "$prefix/.patched" ] || return 0
    need_unpacked "sid-jdk$1" sid amd64 "openjdk-$1-jdk-headless" "openjdk-$1-jre-headless" libc6 libgcc-s1 libstdc++6 zlib1g
    keep_links_inside "$prefix"
    libraries=$prefix/usr/lib/x86_64-linux-gnu
    for program in "$prefix"/usr/lib/jvm/java-"$1"-openjdk-amd64/{bin/*,lib/jspawnhelper}; do
        # shellcheck disable=SC2016 # the loader expands this
        patchelf --set-interpreter "$libraries/ld-linux-x86-64.so.2" --force-rpath --set-rpath '$ORIGIN/../lib:'"$libraries" "$program"
    done
    touch "$prefix/.patched"
}

for release in "$@"; do
    need_new_jdk "$release"
    mkdir "$scratch/$release"
    ln -s "$TOOLS"/* "$scratch/$release"
    ln -sfn "$TOOLS/sid-jdk$release/usr/lib/jvm/java-$release-openjdk-amd64" "$scratch/$release/jdk25"
    "$scratch/$release/jdk25/bin/java" -version
    # JDK 27 no longer tells where it counts deoptimisations.
    [ "$release" -lt 27 ] && lacks=() || lacks=(--skip planted_traps --skip counts_from_before)
    JITPROF_TOOLS=$scratch/$release root_cargo test --locked --release --test e2e -- "${tests[@]}" "${lacks[@]}"
done
