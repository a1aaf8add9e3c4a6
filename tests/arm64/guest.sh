#!/usr/bin/env bash
# Runs in the emulated machine: installs the package, and records programs whose true answers are known.
# Each step leaves NAME.collapsed and NAME.log in /shared, and main.rs judges those.
set -u
export PATH=/usr/sbin:/usr/bin:/usr/lib/jvm/java-21-openjdk-arm64/bin HOME=/root
cd /root || exit
cp -r /shared/classes /shared/natives.so .
export CLASSPATH=/root/classes

# The machine is slow, so programs run for longer and are sampled less often than in the other tests.
chains=(Chains /root/natives.so 8000)
record=(jitprof record -F 199 --data "/root/perf.data")

# collapse NAME FLAG...
collapse() {
    jitprof report -o "/shared/$1.collapsed" "${@:2}"
}

install_package() {
    mkdir -p /var/lib/dpkg
    touch /var/lib/dpkg/status
    # No package here was installed by dpkg, so it knows of none that ours depends on.
    dpkg -i --force-all /shared/jitprof_*_arm64.deb
    jitprof doctor
}

stock_perf() {
    perf record -q -k mono -g -e cpu-clock -F 199 -N -B --no-bpf-event -- \
        java "-agentpath:$(jitprof agent-path)" -Xbatch -XX:CompileCommand=quiet \
        -XX:CompileCommand=dontinline,demo.Hot::outer -XX:CompileCommand=dontinline,demo.Hot::spin demo.Hot 4000
    perf inject -j -i perf.data -o stock.data
    perf script -i stock.data -F ip,sym >/shared/stock_perf.script
    jitprof inject -i perf.data -o ours.data
    perf script -i ours.data -F ip,sym >/shared/our_inject.script
    collapse stock_perf
}

direct() {
    "${record[@]}" --sampler direct -o /shared/direct.collapsed -t -- java "${chains[@]}"
}

timer() {
    "${record[@]}" --sampler timer -o /shared/timer.collapsed -t -- java "${chains[@]}"
}

perf_binary() {
    "${record[@]}" --sampler perf --stacks full -e cpu-clock -o /shared/perf_binary.collapsed -t -- java "${chains[@]}"
}

interpreted() {
    "${record[@]}" -o /shared/interpreted.collapsed -t -- java -Xint Chains /root/natives.so 4000
}

signed_returns() {
    "${record[@]}" -o /shared/signed_returns.collapsed -t -- java -XX:UseBranchProtection=pac-ret "${chains[@]}"
}

attach() {
    java Chains /root/natives.so 400000 &
    sleep 10
    "${record[@]}" -o /shared/attach.collapsed -t -d 6s -p $!
    kill $!
}

wall() {
    "${record[@]}" -e wall -o /shared/wall.collapsed -- java Waits 8000 3
}

alloc() {
    "${record[@]}" -e alloc -o /shared/alloc.collapsed --names short -- java -XX:+UseParallelGC -Xmx512m Allocations 500
}

lock() {
    "${record[@]}" -e lock -o /shared/lock.collapsed -- java -Dslowness=20 Contention 12000
}

steps=$(</shared/steps)
for step in install_package ${steps:-stock_perf direct timer perf_binary interpreted signed_returns attach wall alloc lock}; do
    echo "$step, after $SECONDS s"
    "$step" >"/shared/$step.log" 2>&1
done
