# shellcheck shell=bash
# Shared by the other scripts: where things are, and how to install what is missing.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# JDKs, other perf versions and peers live outside the checkout, so that clones share them.
TOOLS=${JITPROF_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/jitprof-tools}
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
export ROOT TOOLS TARGET JITPROF_TOOLS=$TOOLS
# The releases with which today's code must stay compatible. Speed is compared with the last.
# shellcheck disable=SC2034 # for the scripts that read this one
RELEASES=(66bceb0 e6eb91f)

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 1; }
have() { command -v "$1" >/dev/null 2>&1; }

can_be_root() {
    [ "$(id -u)" = 0 ] || { have sudo && sudo true 2>/dev/null; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# need_packages PACKAGE...: installs the Debian packages that are missing.
need_packages() {
    have dpkg-query || die "this script installs with apt; install the equivalents of: $*"
    local missing=() package
    for package in "$@"; do
        [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    can_be_root || die "installing ${missing[*]} takes root"
    say "installing ${missing[*]}"
    as_root apt-get -qq update || say "apt-get update failed; trying the lists at hand"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# need_conda NAME SPEC...: makes the conda-forge environment $TOOLS/NAME.
need_conda() {
    local prefix=$TOOLS/$1
    shift
    [ ! -e "$prefix/.complete" ] || return 0
    have micromamba || die "micromamba is needed to install $*; put it on PATH"
    say "installing $*"
    rm -rf "$prefix"
    mkdir -p "$TOOLS"
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >/dev/null
    touch "$prefix/.complete"
}

# private_apt STATE SUITE ARCH ARGS...: apt-get on lists of its own, leaving the system's alone.
private_apt() {
    local state=$1 suite=$2 arch=$3 mirror
    shift 3
    if [ ! -e "$state/sources.list" ]; then
        mkdir -p "$state/lists/partial" "$state/cache/archives/partial"
        : >"$state/status"
        # shellcheck disable=SC2016 # apt expands this placeholder
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' | awk '$2 == "bookworm" && !seen++ { print $1 }')
        [ -n "$mirror" ] || die "no Debian 12 (bookworm) source is configured for apt"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$state/sources.list"
    fi
    apt-get -qq -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=- \
        -o Dir::State::Lists="$state/lists" -o Dir::State::Status="$state/status" -o Dir::Cache="$state/cache" \
        -o APT::Architecture="$arch" -o APT::Architectures="$arch" -o APT::Sandbox::User=root "$@"
}

# need_unpacked NAME SUITE ARCH PACKAGE...: unpacks Debian packages into $TOOLS/NAME without installing them.
need_unpacked() {
    local prefix=$TOOLS/$1 suite=$2 arch=$3 deb
    shift 3
    [ ! -e "$prefix/.complete" ] || return 0
    say "unpacking $* ($suite, $arch)"
    rm -rf "$prefix"
    mkdir -p "$prefix/.apt/debs"
    private_apt "$prefix/.apt" "$suite" "$arch" update
    (cd "$prefix/.apt/debs" && private_apt "$prefix/.apt" "$suite" "$arch" download "$@")
    for deb in "$prefix"/.apt/debs/*.deb; do dpkg-deb -x "$deb" "$prefix"; done
    rm -rf "$prefix/.apt"
    touch "$prefix/.complete"
}

# need_root NAME SUITE ARCH PACKAGE...: as need_unpacked, with all that the packages depend on.
need_root() {
    local prefix=$TOOLS/$1 suite=$2 arch=$3 deb folder
    shift 3
    [ ! -e "$prefix/.complete" ] || return 0
    say "unpacking $* and what they need ($suite, $arch)"
    rm -rf "$prefix"
    for folder in bin lib sbin; do
        mkdir -p "$prefix/usr/$folder"
        ln -s "usr/$folder" "$prefix/$folder"
    done
    private_apt "$prefix/.apt" "$suite" "$arch" update
    private_apt "$prefix/.apt" "$suite" "$arch" install -y --download-only --no-install-recommends "$@" >/dev/null
    for deb in "$prefix"/.apt/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$prefix"
    done
    rm -rf "$prefix/.apt"
    touch "$prefix/.complete"
}

# keep_links_inside PREFIX: an unpacked package's links to /etc would lead to the host's.
keep_links_inside() {
    local link target
    while IFS= read -r link; do
        target=$(readlink "$link")
        [[ $target == "$TOOLS"/* ]] || ln -sfn "$1$target" "$link"
    done < <(find "$1" -type l -lname '/*')
}

# need_jdk N: makes $TOOLS/jdkN the home of a JDK of that release, using an installed one if there is one.
need_jdk() {
    local link=$TOOLS/jdk$1 home
    [ ! -x "$link/bin/javac" ] || return 0
    mkdir -p "$TOOLS"
    for home in /usr/lib/jvm/*; do
        if [ -x "$home/bin/javac" ] && grep -qsE "^JAVA_VERSION=\"(1\.)?$1[.\"]" "$home/release"; then
            ln -sfn "$home" "$link"
            return
        fi
    done
    need_conda "conda-jdk$1" "openjdk=$1"
    home=$TOOLS/conda-jdk$1
    [ ! -d "$home/lib/jvm" ] || home=$home/lib/jvm
    ln -sfn "$home" "$link"
}

need_jdks() {
    local release
    for release in 8 11 17 21 25; do need_jdk "$release"; done
    need_old_jdks
}

need_old_jdks() {
    # It has every bug that the agent must go around.
    need_conda old-jdk8 openjdk=8.0.121
    # Its replay of compiled methods can crash.
    need_conda old-jdk17 openjdk=17.0.3
}

# What building and profiling need.
need_basics() {
    have cargo || die "cargo is not on PATH; install Rust with rustup"
    local packages=()
    have cc || packages+=(gcc libc6-dev)
    have perf || packages+=(linux-perf)
    have javac || [ -x "${JAVA_HOME:-}/bin/javac" ] || packages+=(default-jdk-headless)
    [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib*/llvm*/lib/libclang.so*' >/dev/null ||
        compgen -G '/usr/lib*/libclang.so*' >/dev/null || packages+=(libclang-dev)
    [ ${#packages[@]} = 0 ] || need_packages "${packages[@]}"
}

# perf's own JVMTI agent, the baseline. It is GPL, so it is built here and never enters the checkout.
need_perf_agent() {
    [ ! -e "$TOOLS/libperf-jvmti.so" ] || return 0
    need_jdk 17
    need_unpacked linux-source bookworm amd64 linux-source-6.1
    local source=$TOOLS/linux-source
    tar -C "$source" --strip-components=1 -xf "$source/usr/src/linux-source-6.1.tar.xz" --wildcards \
        '*/tools/perf/jvmti' '*/tools/perf/util/jitdump.h' '*/tools/include' '*/tools/lib/string.c' '*/tools/lib/ctype.c'
    cc -O2 -fPIC -shared -w -D_GNU_SOURCE -DHAVE_GETTID -DHAVE_JVMTI_CMLR -I"$source/tools/include" \
        -I"$TOOLS/jdk17/include" -I"$TOOLS/jdk17/include/linux" -o "$TOOLS/libperf-jvmti.so" \
        "$source"/tools/perf/jvmti/*.c "$source"/tools/lib/{string,ctype}.c
    rm -rf "$source"
}

# What the tests of the HTML page import. It lies in the checkout, where Node looks for it.
need_node_modules() {
    local tests=$ROOT/tests/viewer
    have npm || need_packages nodejs npm
    ! cmp -s "$tests/package-lock.json" "$tests/node_modules/.installed-lock.json" || return 0
    (cd "$tests" && npm ci --no-audit --no-fund)
    cp "$tests/package-lock.json" "$tests/node_modules/.installed-lock.json"
}

own_go() {
    need_conda go go-nocgo
    CGO_ENABLED=0 GOCACHE=$TOOLS/go/cache GOMODCACHE=$TOOLS/go/modules GOFLAGS=-modcacherw "$TOOLS/go/bin/go" "$@"
}

# Go's pprof. `go tool` would build it anew for each home folder.
need_pprof() {
    [ -x "$TOOLS/pprof" ] || own_go build -o "$TOOLS/pprof" cmd/pprof
}

# The OpenTelemetry collector's receiver of OTLP.
need_collector() {
    own_go -C "$ROOT/tests/collector" build -buildvcs=false -trimpath -o "$TOOLS/collector"
}

# need_jars GROUP:ARTIFACT:VERSION...: fetches each from Maven Central, as $TOOLS/jars/ARTIFACT-VERSION.jar.
need_jars() {
    local artifact name version
    for artifact in "$@"; do
        IFS=: read -r _ name version <<<"$artifact"
        [ ! -s "$TOOLS/jars/$name-$version.jar" ] || continue
        have mvn || need_packages maven
        say "fetching $artifact"
        MAVEN_OPTS="-Djansi.noreset=true ${MAVEN_OPTS:-}" mvn -q -B org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy -Dartifact="$artifact" \
            -DoutputDirectory="$TOOLS/jars" >&2
    done
}

# need_class_path NAME GROUP:NAME:VERSION...: fills $TOOLS/NAME with those artifacts and all that they depend on.
need_class_path() {
    local folder=$TOOLS/$1 artifact group name version dependencies=
    [ ! -d "$folder" ] || return 0
    for artifact in "${@:2}"; do
        IFS=: read -r group name version <<<"$artifact"
        dependencies+="<dependency><groupId>$group</groupId><artifactId>$name</artifactId><version>$version</version></dependency>"
    done
    have mvn || need_packages maven
    say "fetching ${*:2}"
    mkdir -p "$folder.new"
    echo "<project><modelVersion>4.0.0</modelVersion><groupId>bench</groupId><artifactId>$1</artifactId><version>1</version>
        <dependencies>$dependencies</dependencies></project>" >"$folder.new/pom.xml"
    mvn -q -B -f "$folder.new/pom.xml" org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
        -DoutputDirectory="$folder.new" >&2
    mv "$folder.new" "$folder"
}

need_jmh() {
    need_class_path jmh org.openjdk.jmh:jmh-core:1.37 org.openjdk.jmh:jmh-generator-annprocess:1.37
}

# java_library ARGS...: Maven on the Java library. Checkstyle needs JDK 17, and so short a run gains nothing from C2.
java_library() {
    have mvn || need_packages maven
    need_jdk 17
    JAVA_HOME=$TOOLS/jdk17 MAVEN_OPTS="-Djansi.noreset=true -XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" \
        mvn -q -B -f "$ROOT/java/pom.xml" "$@"
}

# The agent of async-profiler, which is a peer in the benchmarks, and the other profiler in the tests.
need_async_profiler() {
    [ ! -s "$TOOLS/libasyncProfiler.so" ] || return 0
    need_jars tools.profiler:async-profiler:4.6
    have unzip || need_packages unzip
    unzip -q -j "$TOOLS/jars/async-profiler-4.6.jar" linux-x64/libasyncProfiler.so -d "$TOOLS"
}

# The allocators and the native library that the long tests of native memory run with.
need_native_memory_tools() {
    need_packages libjemalloc2 libmimalloc2.0 libtcmalloc-minimal4
    need_jars org.rocksdb:rocksdbjni:11.8.1
}

need_opentelemetry() {
    need_class_path opentelemetry io.opentelemetry:opentelemetry-sdk:1.68.0
    need_jars io.opentelemetry.javaagent:opentelemetry-javaagent:2.34.0
}

# need_release COMMIT: unpacks that release from git into $TOOLS/release-COMMIT, and builds its bin/jitprof.
need_release() {
    local home=$TOOLS/release-$1
    [ ! -x "$home/bin/jitprof" ] || return 0
    have git || need_packages git
    git -C "$ROOT" cat-file -e "$1^{commit}" || die "this clone lacks $1; run git fetch --unshallow"
    say "building $1"
    mkdir -p "$home"
    git -C "$ROOT" archive "$1" | tar -x -C "$home"
    cargo install --quiet --locked --path "$home" --root "$home" --target-dir "$home/target"
    rm -r "$home/target"
}

# Runs cargo's test programs as root, while building as the caller.
root_cargo() {
    if [ "$(id -u)" = 0 ]; then
        cargo "$@"
    else
        cargo --config "target.'cfg(unix)'.runner=['sudo', '--preserve-env', 'env', 'PATH=$PATH']" "$@"
    fi
}

# A Rust toolchain, C compilers and glibc 2.17 for both architectures.
need_cross() {
    need_conda cross rust=1.94 rust-std-aarch64-unknown-linux-gnu \
        gcc_impl_linux-64 sysroot_linux-64=2.17 gcc_impl_linux-aarch64 sysroot_linux-aarch64=2.17
}

# cross_cargo ARCH ARGS...: cargo for x86_64 or aarch64, linking against glibc 2.17, into $TARGET/cross.
cross_cargo() {
    local triple=$1-unknown-linux-gnu tools=$TOOLS/cross/bin/$1-conda-linux-gnu command=$2
    shift 2
    need_cross
    local name=${triple//-/_}
    env RUSTC="$TOOLS/cross/bin/rustc" "CARGO_TARGET_${name^^}_LINKER=$tools-gcc" "CC_$name=$tools-gcc" "AR_$name=$tools-ar" \
        "$TOOLS/cross/bin/cargo" "$command" --quiet --locked --release --manifest-path "$ROOT/Cargo.toml" \
        --target "$triple" --target-dir "$TARGET/cross" "$@"
}

# Debian's arm64 JVM, for qemu-aarch64.
need_arm_jvm() {
    need_packages qemu-user
    need_unpacked arm64 bookworm arm64 openjdk-17-jre-headless libc6 libgcc-s1 libstdc++6 zlib1g
    keep_links_inside "$TOOLS/arm64"
}

build_arm_agent() {
    cross_cargo aarch64 build --lib --no-default-features --features agent
}

# The other ends of our file formats. Mission Control, async-profiler's converter and the Firefox Profiler read what we
# write. async-profiler and Datadog's profiler write what we read; of Datadog's agent, only that library is run.
need_readers() {
    need_jars org.openjdk.jmc:flightrecorder:9.1.2 org.openjdk.jmc:common:9.1.2 tools.profiler:jfr-converter:4.5
    need_packages liblz4-java unzip
    need_async_profiler
    if [ ! -s "$TOOLS/libjavaProfiler.so" ]; then
        need_jars com.datadoghq:dd-java-agent:1.68.1
        unzip -q -j "$TOOLS/jars/dd-java-agent-1.68.1.jar" '*/linux-x64/libjavaProfiler.so' -d "$TOOLS"
    fi
    need_conda node nodejs=26
    [ -x "$TOOLS/node/bin/profiler-cli" ] || PATH=$TOOLS/node/bin:$PATH npm install --global --prefix "$TOOLS/node" \
        --silent --ignore-scripts @firefox-devtools/profiler-cli@0.10.0
}
