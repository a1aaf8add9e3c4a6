#!/usr/bin/env bash
# Fuzzes our parsers and the unwinder with cargo fuzz: scripts/fuzz.sh [SECONDS [TARGET...]].
# Each target has a core for SECONDS (600). Findings go to target/fuzz/findings; make each one a test.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

seconds=${1:-600}
targets=(jitdump meta perfdata perfmap collapsed jfr pprof texts messages library signatures unwinder jvm)
[ $# -gt 1 ] || set -- "$seconds" "${targets[@]}"
shift
work=$TARGET/fuzz
export JITPROF_FUZZ_SEEDS=$work/seeds

need_basics
need_packages g++
need_jdk 17
[ -x "$TOOLS/cargo-fuzz/bin/cargo-fuzz" ] || cargo install --quiet --locked --root "$TOOLS/cargo-fuzz" cargo-fuzz
cargo build --quiet --locked --release
"$TOOLS/cargo-fuzz/bin/cargo-fuzz" build --fuzz-dir tests/fuzz --target-dir "$work" --sanitizer none --codegen-units 16 parsers

# Prints a dump's header and a few of its methods, with their lines.
shorten() {
    local offset
    head -c 40 "$1"
    "$TARGET/release/jitprof" dump "$1" | grep -B1 'Example\.' | sed -n 's/.* offset=\([0-9]*\).*/\1/p' | awk 'NR <= 8' |
        while read -r offset; do
            dd if="$1" iflag=skip_bytes,count_bytes skip="$offset" count=$(($(od -An -tu4 -j $((offset + 4)) -N4 "$1"))) status=none
        done
}

make_seeds() {
    local jitprof=$TARGET/release/jitprof java=("$TOOLS/jdk17/bin/java" -cp .) offset size
    mkdir -p "$JITPROF_FUZZ_SEEDS" "${targets[@]/#/$work/corpus/}"
    cd "$JITPROF_FUZZ_SEEDS"
    "$TOOLS/jdk17/bin/javac" -g -d . "$ROOT/java-tests/Example.java"
    "$jitprof" record --stacks full --stack-size 2K -F 50 --agent-options "trampolines=off,dir=$PWD/full" --data full.data -o full.collapsed -- "${java[@]}" Example
    "$jitprof" record --all -F 20 --alloc-interval 64M --data all.data -o ../corpus/jfr/ours -I Example --format jfr -- "${java[@]}" Example
    "$jitprof" report -i all.data -I Example --format pprof | gunzip >../corpus/pprof/ours
    # These name only files that are gone, since reading real libraries would take all of the fuzzer's time.
    cp /sbin/ldconfig gone
    perf record -q --no-bpf-event -e cpu-clock -e page-faults -N -g -o ../corpus/perfdata/file ./gone -p >/dev/null
    perf record -q --no-bpf-event -e cpu-clock -e page-faults -z -o - ./gone -N -X >../corpus/perfdata/pipe
    rm gone
    perf record -q --no-bpf-event -B -k mono -e cpu-clock -F 20 -g -o jvm.data -- \
        "${java[0]}" "-agentpath:$TARGET/release/libjitprof.so=log=quiet,trampolines=off,dir=$PWD/jvm" "${java[@]:1}" \
        -Xbatch -XX:CompileCommand=quiet '-XX:CompileCommand=compileonly,Example::*' Example
    LC_ALL=C sed 's/\.so/.no/g' jvm.data >../corpus/perfdata/jvm
    shorten jvm/*.dump >small.dump
    cp small.dump jvm/*.dump
    cp jvm/*.meta ../corpus/meta/compiled
    # Single samples seed the unwinder.
    perf record -q -N -k mono -e cpu-clock -F 50 --call-graph dwarf,2048 -o full.data -- \
        "${java[0]}" "-agentpath:$TARGET/release/libjitprof.so=interpreted,log=quiet,dir=$PWD/unwinder" "${java[@]:1}" Example
    perf script -D -i full.data | sed -n 's/.* \(0x[0-9a-f]*\) \[\(0x[0-9a-f]*\)\]: PERF_RECORD_SAMPLE.*/\1 \2/p' |
        while read -r offset size; do
            dd if=full.data iflag=skip_bytes,count_bytes skip=$((offset)) count=$((size)) status=none of="../corpus/unwinder/$offset"
        done
    cp small.dump ../corpus/jitdump
    head -c 30000 full/*.meta >../corpus/meta/interpreted
    "$jitprof" map small.dump >../corpus/perfmap/seed
    head -3 full.collapsed >../corpus/collapsed/seed
    echo 'dir=a\,b,perfmap,names=jvm,limit=1.5G,trampolines=a.*' >../corpus/texts/options
    head -1 /proc/self/maps >../corpus/texts/mapping
    printf 'ffffffff81000000 T _text\nffffffffc0000000 t f\t[module]\n' >../corpus/texts/kallsyms
    echo 'monotonic -5 7' >../corpus/texts/offsets
    printf '%s' 'Sun, 06 Nov 1994 08:49:37 GMT' >../corpus/texts/retry
    printf '%s' 2026-05-17T14-30-00.000Z_shop_12_cpu.pb.gz >../corpus/texts/period
    # shellcheck disable=SC2016 # a Java name
    printf '%s' '([ILp/A$$Lambda$1/0x0000000800066840;D)V' >../corpus/signatures/seed
    # With pages of one byte, a library lies in its file as it would in memory.
    echo 'int answer(void) { return 42; }' |
        cc -shared -fPIC -s -Wl,-z,max-page-size=1,-z,common-page-size=1,-z,norelro -x c -o ../corpus/library/seed -
}
[ -e "$work/corpus/library/seed" ] || (rm -rf "$JITPROF_FUZZ_SEEDS" && make_seeds)

fuzz() {
    local status=0
    JITPROF_FUZZ=$1 "$work/$(uname -m)-unknown-linux-gnu/release/parsers" "$work/corpus/$1" -max_total_time="$seconds" -max_len=32768 \
        -rss_limit_mb=2048 -timeout=20 -artifact_prefix="$work/findings/$1-" >"$work/$1.log" 2>&1 || status=1
    say "$1: $(grep -aE '^#[0-9]+\s+DONE|Test unit written' "$work/$1.log" || tail -1 "$work/$1.log")"
    return "$status"
}

mkdir -p "$work/findings"
export -f fuzz say
export work seconds
# shellcheck disable=SC2016 # the inner shell expands it
printf '%s\n' "$@" | xargs -n 1 -P "$(nproc)" bash -c 'fuzz "$1"' - || die "see $work/findings, and the logs beside it"
