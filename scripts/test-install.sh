#!/usr/bin/env bash
# Installs the last commit outside the checkout, from git and from its crate, and profiles a JVM with each binary.
# It builds everything from scratch, so scripts/test.sh leaves it out.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

need_basics
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export CARGO_TARGET_DIR=$scratch/target

git clone --quiet "$ROOT" clone
cargo install --quiet --locked --git "file://$scratch/clone" --root from-git jitprof
cargo package --quiet --locked --no-verify --manifest-path clone/Cargo.toml
tar -xf target/package/jitprof-*.crate
cargo install --quiet --locked --path jitprof-* --root from-crate
javac -d . clone/java-tests/Example.java
rm -rf clone target jitprof-*

for root in from-git from-crate; do
    HOME=$scratch "$root/bin/jitprof" record -o "$root.collapsed" -- java Example
    grep -q 'Example.countWords' "$root.collapsed" || die "$root: no Java names"
    [ -s "$(HOME=$scratch "$root/bin/jitprof" agent-path)" ] || die "$root: no agent"
done
say "both installations work"
