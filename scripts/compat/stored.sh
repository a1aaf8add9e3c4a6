# shellcheck shell=bash
# For compat.sh: whether today's command gives the same answers from the files that a release wrote.
#
# These results of 66bceb0 were wrong, and may differ:
#
# 1. Reflection's accessors and proxies had serial numbers that differ from run to run. `correct_names` removes them.
# 2. It lost callers that can be found: at the interpreter's entry, in a GC barrier's slow path, in an FFM upcall, in
#    JDK 25's runtime stubs and above a library without unwind tables. Such a stack had a marker, and may now have none.
# 3. It left gaps unmarked: above native code without unwind tables, where it could also invent a caller, and at a
#    resumed virtual thread's return barrier. Such a stack had no marker, and now has one.
# 4. A copy of the stack that ended at an untouched page was called too large. Only the warning differs.
# 5. It merged functions of one name from two libraries. `without_libraries` merges them again.
#
# These results of e6eb91f were wrong, and may differ:
#
# 6. It compared stretches of a running JVM as totals, and not for each second.
# 7. It offered an event of a flight recording or a watch's folder that had no samples.

# More stacks than this would mean a fault, and not a correction. Of those cases, only the interpreter's entry is
# common in the programs here: about 1% of a short javac.
MOST_CORRECTED_PERCENT=3

correct_names() {
    sed -E 's/(Generated[A-Za-z]*Accessor|[$]Proxy|jdk\.proxy)[0-9]+/\1/g'
}

without_libraries() {
    sed -E 's/ \[(vdso|[^] ;]*\.so[.0-9]*|java|javac)\]//g'
}

# compare_stacks OLD NEW: fails unless corrections 2 and 3 can account for all that differs between two collapsed files.
compare_stacks() {
    awk -v most="$MOST_CORRECTED_PERCENT" '
        { count = $NF; sub(/ [0-9]+$/, "") }
        NR == FNR { change[$0] -= count; before += count; next }
        { change[$0] += count; after += count }
        END {
            for (stack in change) {
                kind = stack ~ /\[(unknown caller|truncated)\]/ ? "marked" : "whole"
                if (change[stack] < 0) lost[kind] -= change[stack]; else gained[kind] += change[stack]
            }
            changed = lost["marked"] + lost["whole"]
            printf "%d samples, %d corrected", after, changed
            is_explained = lost["whole"] <= gained["marked"] && gained["whole"] <= lost["marked"]
            exit !(before == after && before > 100 && is_explained && changed * 100 <= before * most)
        }' "$1" "$2"
}

# check_recording NAME NAMED: compares the reports of NAME.data, in which some frame must match NAMED.
check_recording() {
    local flags=(-i "$1.data" --format collapsed --threads --lines --kinds) summary
    run "$OLD" report "${flags[@]}" | tee "$1.exact.old" | correct_names | without_libraries >"$1.old"
    run "$NEW" report "${flags[@]}" | tee "$1.exact.new" | without_libraries >"$1.new"
    grep -q "$2" "$1.new" || die "$1.new lacks $2"
    is_first_release || cmp "$1".exact.{old,new} || die "$1 gives other stacks"
    summary=$(compare_stacks "$1.old" "$1.new") || die "$1.old and $1.new differ: $summary"
    say "ok: $1: $summary"
}

record_with_release() {
    local javac=(-- "$JDK/bin/javac" -d compiled "$OLD_SOURCE"/java-tests/*.java) record=("$OLD" record -F 999 -o unused.txt)
    run "${record[@]}" --data frame-pointers.data "${javac[@]}"
    run "${record[@]}" --data full.data --stacks full "${javac[@]}"
    run "$OLD" inject -i frame-pointers.data -o injected.data
    run "$OLD" inject -i frame-pointers.data -o injected-inline.data --inline
    run "$OLD" inject -i full.data -o injected-full.data

    local perf=(perf record -q -k mono -g -F 999 -e cpu-clock -B -N) agent=-agentpath:$WORK/old-agent.so
    run "${perf[@]}" -o by-hand.data -- "$JDK/bin/java" "$agent=dir=by-hand" demo.Hot 500 >/dev/null
    run env HOME="$WORK" perf inject -j -i by-hand.data -o stock-injected.data

    start_jvm "$JDK/bin/java" demo.Hot 60000
    run "${record[@]}" --data running.data -d 500ms -p "$JVM"
    stop_jvm

    # shellcheck disable=SC2016 # the inner shell expands these
    start_jvm unshare --pid --kill-child --mount-proc sh -c 'mount -t tmpfs none /tmp && exec "$@"' - \
        "$JDK/bin/java" demo.Hot 60000
    run "${record[@]}" --data container.data -d 500ms -p "$(pgrep -P "$JVM")"
    stop_jvm
}

# same_output ARGS...: both commands must print the same, byte for byte.
same_output() {
    run "$OLD" "$@" >output.old
    run "$NEW" "$@" >output.new
    [ -s output.new ] || die "jitprof $* printed nothing"
    cmp output.old output.new || die "jitprof $* prints something else"
}

# same_beginning ARGS...: today's command must print the same, and may then go on.
same_beginning() {
    run "$OLD" "$@" >output.old
    run "$NEW" "$@" >output.new
    [ -s output.old ] || die "the release's jitprof $* printed nothing"
    diff output.old <(head -n "$(wc -l <output.old)" output.new) || die "jitprof $* prints something else"
}

# same_report FORMAT READER: both commands' reports must be the same to that function, which is given the file's name.
same_report() {
    local flags=(report -i by-hand.data -I demo.Hot.spin --format "$1")
    run "$OLD" "${flags[@]}" -o report.old
    run "$NEW" "${flags[@]}" -o report.new
    [[ $("$2" report.new) == *demo.Mixer.mix* ]] || die "the $1 report lacks its method"
    diff <("$2" report.old) <("$2" report.new) || die "the $1 report says something else"
}

# The text has gained lines and tables, so this prints the count of samples and the release's main table.
self_time_table() {
    sed -n '1p; /^Top methods by self time/,/^$/p' "$1"
}

# Colours are for the eye, and a script does not depend on them.
without_colours() {
    sed -E 's/ fill="[^"]*"//g' "$1"
}

# The order of a pprof file's samples and ids means nothing, so this prints each sample on a line, sorted. Its
# header has gained the date.
pprof_stacks() {
    "$TOOLS/pprof" -traces -lines "$1" 2>/dev/null | sed -n '/^-----------+/,$p' | tr -d '\n' | sed 's/-----------+-*/\n/g' | sort
}

check_formats() {
    local dump=(by-hand/jit-*.dump)
    same_output dump "${dump[@]}"
    same_output dump --json "${dump[@]}"
    same_output map "${dump[@]}"
    run "$NEW" dump --check "${dump[@]}"
    run "$OLD" elf "${dump[@]}" -o images.old
    run "$NEW" elf "${dump[@]}" -o images.new
    diff -r images.old images.new || die "jitprof elf writes other images"
    same_output report -i by-hand.data -I demo.Hot.spin --format collapsed -o -
    same_report svg without_colours
    same_report text self_time_table
    same_report pprof pprof_stacks
    same_output diff frame-pointers.old full.old --format collapsed -o -
    # The table has gained a last part, about sampling noise.
    same_beginning diff frame-pointers.old full.old
    say "ok: output formats"
}

check_stored_files() {
    local name
    record_with_release
    for name in frame-pointers full injected injected-inline injected-full; do
        check_recording "$name" com.sun.tools.javac
    done
    for name in by-hand stock-injected running container; do
        check_recording "$name" demo.Hot
    done
    check_formats

    run "$NEW" clean --older-than 0 by-hand >/dev/null
    ! compgen -G 'by-hand/jit-*' >/dev/null || die "jitprof clean does not know the release's dump"
}

# same_events INPUT EVENT...: both commands must give the same stacks of each event.
same_events() {
    local event
    for event in "${@:2}"; do
        same_output report -i "$1" --event "$event" --format collapsed --threads --lines -o -
    done
    say "ok: $1"
}

check_own_formats() {
    local sampler input
    start_jvm "$JDK/bin/java" Watched mixed
    for sampler in direct timer; do
        run "$OLD" record --sampler "$sampler" --all --data "$sampler.data" -o "$sampler.jfr" -d 1s -p "$JVM"
    done
    run "$OLD" watch -e cpu,wall,alloc,lock -F 997 --every 1s -d 3s --to watched -p "$JVM"
    stop_jvm
    run "$OLD" record --all --live --data command.data -o command.jfr -- "$JDK/bin/java" Contention 500 >/dev/null

    for input in {direct,timer}.{data,jfr} watched; do same_events "$input" cpu wall alloc lock; done
    for input in command.{data,jfr}; do same_events "$input" cpu wall lock; done
    # The listing has gained a last line, about deoptimisations.
    same_beginning jit -i command.data
    run "$NEW" check -i watched --from 1s --baseline watched --baseline-to 1s --max-growth 200% >/dev/null
}
