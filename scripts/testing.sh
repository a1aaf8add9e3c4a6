# shellcheck shell=bash
# For test.sh and test-long.sh: installing what the tests need, and running them by tests/e2e/schedule.

# stage NAME COMMAND...: runs it, and says how long it took.
stage() {
    local start=$SECONDS
    "${@:2}"
    say "$1 took $((SECONDS - start)) s"
}

begin_testing() {
    cd "$ROOT" || exit
    SCRATCH=$(mktemp -d)
    trap 'rm -r "$SCRATCH"' EXIT
    : >"$SCRATCH/left-out"
    # In CI, whatever is missing fails the run. Elsewhere, tests note here what they lack.
    [ -n "${CI:-}" ] || export JITPROF_LEFT_OUT=$SCRATCH/left-out
    need_basics
}

end_testing() {
    if [ -s "$SCRATCH/left-out" ]; then
        say "left out, for want of what this machine lacks:"
        awk '{ count[$2]++; last[$2] = $1 }
             END { for (what in count) printf "  %s: %s%s\n", what, last[what], (count[what] > 1 ? " and " count[what] - 1 " more" : "") }' \
            "$SCRATCH/left-out" | sort >&2
    fi
    say "all passed in $SECONDS s"
}

# try_to INSTALLER ARGS...: runs a function of lib.sh. Outside CI, the tests go on without what it cannot install.
try_to() {
    # Within a condition, this shell would run on after a failed command, so another shell does the work.
    # shellcheck disable=SC2016 # that shell expands these
    bash -euo pipefail -c '. "$ROOT/scripts/lib.sh"; "$@"' - "$@" 2> >(sed 's/^error:/not installed:/' >&2) || [ -z "${CI:-}" ]
}

# if_at_hand PROGRAM|FILE COMMAND...: runs a check that needs it. Outside CI, the check is left out if that is missing.
if_at_hand() {
    local check=("${@:2}")
    if [ -n "${CI:-}" ] || have "$1" || [ -e "$1" ]; then "${check[@]}"; return; fi
    while [ "${check[0]}" = if_at_hand ]; do check=("${check[@]:2}"); done
    echo "${check[0]} $1" >>"$SCRATCH/left-out"
}

need_test_tools() {
    local release
    try_to need_packages binutils libtraceevent1 libxml2-utils llvm musl-tools openssl procps protobuf-compiler util-linux \
        g++ libjemalloc2 liblz4-java libxerial-sqlite-jdbc-java libzstd-jni-java
    for release in 8 11 17 21 25; do try_to need_jdk "$release"; done
    try_to need_old_jdks
    try_to need_conda perf6.3 linux-perf=6.3
    try_to need_unpacked perf6.12 bookworm-backports amd64 linux-perf
    try_to need_perf_agent
    try_to need_pprof
    try_to need_collector
    try_to need_readers
    try_to need_opentelemetry
    try_to need_jmh
    try_to need_node_modules
    have tmux || try_to need_packages tmux
    have chromium || try_to need_packages chromium
}

# Builds the command, the agent and the end-to-end tests, whose program is then E2E.
build_e2e() {
    cargo build --quiet --locked --release --lib --bins --examples
    # The tests themselves only wait for other programs, so optimising them would cost more than it saves.
    E2E=$(cargo rustc --quiet --locked --release --test e2e --message-format json-render-diagnostics -- -C opt-level=0 |
        sed -n 's|.*"executable":"\([^"]*/e2e-[^"]*\)".*|\1|p')
}

# plan_e2e: prints each test's name after two words from the schedule: quick or long, and together or alone.
plan_e2e() {
    "$E2E" --list --format terse | sed -n 's/: test$//p' | awk '
        NR == FNR { if (NF && $1 != "#") { kind[++rules] = $1; pattern[rules] = $2 } next }
        {
            length_class = "quick"; company = "together"
            for (rule = 1; rule <= rules; rule++) if ($0 ~ pattern[rule]) {
                is_used[rule] = 1
                if (kind[rule] == "alone") company = "alone"; else length_class = kind[rule]
            }
            print length_class, company, $0
        }
        END {
            for (rule = 1; rule <= rules; rule++) if (!is_used[rule]) {
                print "error: no test matches " pattern[rule] " of tests/e2e/schedule" >"/dev/stderr"
                exit 1
            }
        }' tests/e2e/schedule -
}

# run_e2e COMPANY PATTERN: runs the tests whose line of the plan matches, and which run in that company.
run_e2e() {
    local names threads=1 runner=()
    plan_e2e >"$SCRATCH/plan"
    mapfile -t names < <(awk -v company="$1" -v wanted="$2" '$2 == company && $0 ~ wanted { print $3 }' "$SCRATCH/plan")
    [ ${#names[@]} -gt 0 ] || return 0
    [ "$1" = alone ] || threads=$(nproc)
    [ "$(id -u)" = 0 ] || ! can_be_root || runner=(sudo --preserve-env env "PATH=$PATH")
    { "${runner[@]}" "$E2E" --test-threads "$threads" --exact "${names[@]}" || true; } | judge_e2e
}

# Rust's test runner has no way to skip a test once it runs, so one that was left out has failed in its eyes. This
# corrects its output, and fails if any other test did, or if the runner never came to its summary.
judge_e2e() {
    awk -v list="$SCRATCH/left-out" '
        function is_left_out(name,    line, field) {
            close(list)
            while ((getline line <list) > 0) { split(line, field); if (field[1] == name) return 1 }
            return 0
        }
        /^test .* FAILED$/ && is_left_out($2) { sub(/FAILED$/, "left out"); skipped++; is_hidden["    " $2] = 1 }
        /^test .* FAILED$/ { failed++ }
        /^test result:/ { has_summary = 1; if (skipped) $0 = $4 " passed, " failed + 0 " failed, " skipped " skipped" }
        $0 in is_hidden || (/^failures:$/ && !failed) { next }
        { print; fflush() }
        END { exit failed || !has_summary }'
}
