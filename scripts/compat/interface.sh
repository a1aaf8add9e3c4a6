# shellcheck shell=bash
# For compat.sh: whether today's command, agent and crate take all that the release took.

# The release's example uses each public module.
check_rust_api() {
    local crate=$TARGET/compat-example
    mkdir -p "$crate/src"
    cp "$OLD_SOURCE/examples/tiny_jit.rs" "$crate/src/main.rs"
    cp "$ROOT/Cargo.lock" "$crate"
    cat >"$crate/Cargo.toml" <<TOML
[workspace]

[package]
name = "compat-example"
edition = "2024"

[dependencies]
jitprof = { path = "$ROOT", default-features = false }
TOML
    cargo check --quiet --manifest-path "$crate/Cargo.toml" --target-dir "$TARGET"
    say "ok: the release's example compiles"
}

# flag_uses COMMAND: prints each flag of the release's help on a line, in each spelling and with each listed value.
flag_uses() {
    "$OLD" "$1" -h | awk '
        /^ +-/ {
            values = ""
            if (match($0, /possible values: [^]]*/)) values = substr($0, RSTART + 17, RLENGTH - 17)
            else if ($0 ~ /--every <TIME>/) values = "1, 30s, 2m"
            else if ($0 ~ /<PATTERN=LIMIT>/) values = "Parser=25%, Parser=1.5s, byte[]=200MB"
            else if ($0 ~ /<PERCENT>/) values = "10%"
            else if ($0 ~ /<KEY=VALUE>/) values = "region=eu"
            else if ($0 ~ /<TIME>/) values = "30, 500ms, 30s, 2m, 1h, 7d"
            else if ($0 ~ /<SIZE>/) values = "4096, 64K"
            else if ($0 ~ /^ +(-., )?--[a-z-]+ </) values = "1"
            count = split(values, value, ", ")
            for (field = 1; $field ~ /^-/; field++) {
                flag = $field
                sub(/,$/, "", flag)
                if (count == 0) print flag
                for (i = 1; i <= count; i++) print flag, value[i]
            }
        }'
}

# The parser checks each flag and value as it comes to it, so one that reaches --help has taken them.
check_flags() {
    local command use shell count=0
    if "$NEW" report --no-such-flag --help &>/dev/null || "$NEW" report --names no-such-style --help &>/dev/null; then
        die "--help hides mistakes, so it cannot show which flags are taken"
    fi
    for command in $("$OLD" --help | awk '/^Commands:/ { on = 1; next } !NF { on = 0 } on && $1 != "help" { print $1 }'); do
        while read -ra use; do
            run "$NEW" "$command" "${use[@]}" --help >/dev/null
            count=$((count + 1))
        done < <(flag_uses "$command")
    done
    [ "$count" -gt 100 ] || die "the release's help gave only $count flags"
    for shell in bash elvish fish powershell zsh; do run "$NEW" completions "$shell" >/dev/null; done
    run "$NEW" --version >/dev/null
    say "ok: $count uses of flags"
}

# Prints each option of the release's agent on a line, with each listed value.
agent_option_uses() {
    "$JDK/bin/java" -agentpath:"$WORK/old-agent.so=help" -version 2>&1 | awk -v folder="$WORK/options" '
        /^  [a-z]/ {
            split($1, option, "=")
            sub(/PATH/, folder, option[2])
            sub(/SIZE/, "1G", option[2])
            sub(/GLOB/, "demo.*", option[2])
            count = split(option[2], value, "|")
            if (count == 0 || value[1] == "on") print option[1]
            for (i = 1; i <= count; i++) print option[1] "=" value[i]
        }'
}

check_agent_options() {
    local option count=0
    for option in $(agent_option_uses) "lines=true, Inlines = NO,framepointers=0"; do
        start_jvm "$JDK/bin/java" -agentpath:"$WORK/new-agent.so=$option" demo.Hot 60000
        ! grep 'jitprof: \(warning\|error\)' "$WORK/jvm.out" || die "the agent complains of $option"
        rm -f "/tmp/perf-$JVM.map"
        stop_jvm
        count=$((count + 1))
    done
    [ "$count" -gt 20 ] || die "the release's help gave only $count options"
    say "ok: $count uses of agent options"
}

check_variables() {
    run env JITDUMPDIR="$WORK/base" "$JDK/bin/java" -agentpath:"$WORK/new-agent.so" demo.Hot 1 >/dev/null
    compgen -G 'base/.debug/jit/java-jit-*/jit-*.dump' >/dev/null || die "JITDUMPDIR is not followed"
    run env JITPROF_OPTIONS=dir=chosen "$JDK/bin/java" -agentpath:"$WORK/new-agent.so" demo.Hot 1 >/dev/null
    compgen -G 'chosen/jit-*.dump' >/dev/null || die "JITPROF_OPTIONS is not followed"
    [ "$(JITPROF_AGENT=$WORK/old-agent.so "$NEW" agent-path)" = "$WORK/old-agent.so" ] || die "JITPROF_AGENT is not followed"
    ! PERF=/no/such/perf "$NEW" record -- true 2>/dev/null || die "PERF is not followed"
    say "ok: environment variables"
}

# refuses WORDS COMMAND...: it must exit with 1, and say one line, which holds the words.
refuses() {
    local status=0
    "${@:2}" 2>"$WORK/stderr" || status=$?
    if [ "$status" != 1 ] || [ "$(grep -c . "$WORK/stderr")" != 1 ] || ! grep -q "$1" "$WORK/stderr"; then
        die "${*:2} gave status $status, and said: $(cat "$WORK/stderr")"
    fi
}

# The files that the JVM has open. A refused command must leave them as they are.
open_files() { find "/proc/$JVM/fd" -type l -lname '/*' -printf '%l\n' | sort; }

# A JVM keeps the first agent that it was given, so each command can meet the other's.
check_mixed_releases() {
    local restart='agent of another version.*Restart' before watch
    start_jvm "$JDK/bin/java" demo.Hot 60000
    run "$OLD" attach "$JVM"
    before=$(open_files)
    refuses "$restart" "$NEW" attach "$JVM"
    refuses "$restart" "$NEW" record -p "$JVM" -e lock -d 500ms -o mixed.collapsed
    run "$NEW" record -p "$JVM" -d 500ms -o mixed.collapsed
    grep -q "without the agent.*$restart" "$WORK/stderr" || die "record did not go on without the agent"
    "$NEW" watch -p "$JVM" --to mixed 2>watch.log &
    watch=$!
    # A watch tries again two seconds after any other failure.
    sleep 4
    kill "$watch" 2>/dev/null || true
    wait "$watch" || true
    [ "$(grep -c "$restart" watch.log)" = 1 ] || die "watch said: $(cat watch.log)"
    [ "$(open_files)" = "$before" ] || die "a refused command has changed the JVM's files"
    run "$NEW" detach "$JVM"
    grep -q 'has stopped recording' "$WORK/stderr" || die "detach did not stop the release's agent"
    stop_jvm

    start_jvm "$JDK/bin/java" demo.Hot 60000
    run "$NEW" attach "$JVM"
    refuses "$restart" "$OLD" attach "$JVM"
    run "$OLD" detach "$JVM"
    grep -q 'has stopped recording' "$WORK/stderr" || die "the release's detach did not stop the agent"
    stop_jvm

    refuses 'another version.*Unset JITPROF_AGENT' env JITPROF_AGENT="$WORK/old-agent.so" "$NEW" record -- true
    say "ok: each command refuses the other's agent in one line, and can detach it"
}
