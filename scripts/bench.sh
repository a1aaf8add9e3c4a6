#!/usr/bin/env bash
# Measures jitprof beside its peers: scripts/bench.sh [SECTION...]. RUNS sets the repeats (3).
# Run nothing else meanwhile. docs/performance.md describes the sections.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"

need_basics
need_packages libtraceevent1 llvm unzip clojure g++ groovy scala tomcat10 wrk
need_unpacked perf6.12 bookworm-backports amd64 linux-perf
need_jdks
need_perf_agent
need_async_profiler
need_jars tools.profiler:jfr-converter:4.5
need_opentelemetry
need_class_path spring-boot org.springframework.boot:spring-boot-starter-webmvc:4.2.0
need_class_path spring-boot-jdbc org.springframework.boot:spring-boot-starter-{webmvc,jdbc}:4.2.0 com.h2database:h2:2.4.240
need_class_path kafka org.apache.kafka:kafka_2.13:4.4.0
need_release "${RELEASES[-1]}"
export JITPROF_LAST_RELEASE=$TOOLS/release-${RELEASES[-1]}/bin/jitprof
[ -x "$TOOLS/samply/bin/samply" ] || cargo install --quiet --locked --root "$TOOLS/samply" samply@0.13.1

workload=$TOOLS/javac-workload
if [ ! -s "$workload/files" ]; then
    mkdir -p "$workload"
    unzip -q -o "$TOOLS/jdk25/lib/src.zip" 'java.xml/*' -d "$workload"
    find "$workload/java.xml" -name '*.java' ! -name module-info.java >"$workload/files"
fi

cd "$ROOT"
cargo bench --quiet --locked --bench compare -- "$@"
