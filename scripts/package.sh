#!/usr/bin/env bash
# Builds a tarball and a .deb for each architecture, into target/packages: scripts/package.sh [x86_64] [aarch64].
# The tarball's command is static, so it runs on Alpine too. That of the .deb uses the system's C library.
# Each is unpacked outside the checkout and tried on a real JVM, under qemu for aarch64.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"
[ $# -gt 0 ] || set -- x86_64 aarch64

need_basics
need_packages binutils
# The first glibc that can look up a host without loading a module.
need_conda static-glibc sysroot_linux-64=2.34 sysroot_linux-aarch64=2.34
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
description=$(sed -n 's/^description = "\(.*\)"$/\1/p' Cargo.toml)
out=$TARGET/packages
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$out"
java_library -DskipTests package
jar=java/target/jitprof-$version.jar
[ -s "$jar" ] || die "there is no $jar; give java/pom.xml the version of Cargo.toml"

# on ARCH COMMAND...
on() {
    local arch=$1
    shift
    if [ "$arch" = aarch64 ]; then qemu-aarch64 -L "$TOOLS/arm64" "$@"; else "$@"; fi
}

# lay_out ARCH PREFIX
lay_out() {
    local built=$TARGET/cross/$1-unknown-linux-gnu/release prefix=$2 shell
    install -D "$built/jitprof" "$prefix/bin/jitprof"
    install -D -m 644 "$built/libjitprof.so" "$prefix/lib/libjitprof.so"
    "$TOOLS/cross/bin/$1-conda-linux-gnu-strip" "$prefix/bin/jitprof"
    install -D -m 644 "$jar" "$prefix/share/java/jitprof.jar"
    install -D -m 644 -t "$prefix/share/doc/jitprof" README.md LICENSE-*
    cp -r docs packaging "$prefix/share/doc/jitprof"
    mkdir -p "$prefix"/share/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
    on "$1" "$prefix/bin/jitprof" manual "$prefix/share/man/man1"
    gzip -9n "$prefix"/share/man/man1/*
    for shell in bash:bash-completion/completions/jitprof zsh:zsh/vendor-completions/_jitprof fish:fish/vendor_completions.d/jitprof.fish; do
        on "$1" "$prefix/bin/jitprof" completions "${shell%%:*}" >"$prefix/share/${shell#*:}"
    done
}

# try ARCH PREFIX
try() {
    local agent newest java=java
    [ "$1" != aarch64 ] || java=$TOOLS/arm64/usr/lib/jvm/java-17-openjdk-arm64/bin/java
    agent=$(on "$1" "$2/bin/jitprof" agent-path)
    [ "$agent" = "$2/lib/libjitprof.so" ] || die "$2/bin/jitprof does not find its library"
    newest=$(readelf -V "$agent" "$2/bin/jitprof" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -1)
    [ "$(printf '%s\n' "$newest" GLIBC_2.17 | sort -V | tail -1)" = GLIBC_2.17 ] || die "$agent needs $newest"
    on "$1" "$java" "-agentpath:$agent=dir=$2/dump,log=quiet" -version 2>/dev/null
    "$TOOLS/jdk17/bin/javap" -cp "$2/share/java/jitprof.jar" jitprof.Span jitprof.Jmh >/dev/null
    on "$1" "$2/bin/jitprof" dump --check "$2"/dump/*.dump
    [ "$1" = aarch64 ] || (cd "$2" && bin/jitprof record -o profile.txt -- "$java" -version 2>&1 | grep 'wrote profile.txt')
}

for arch in "$@"; do
    case $arch in
    x86_64) debian_arch=amd64 ;;
    aarch64) debian_arch=arm64 && need_arm_jvm ;;
    *) die "unknown architecture $arch; choose from x86_64 and aarch64" ;;
    esac
    cross_cargo "$arch" build
    name=jitprof-$version-$arch-linux deb=jitprof_${version}_$debian_arch.deb work=$scratch/$arch
    lay_out "$arch" "$work/deb/usr"
    # These compilers give every program a search path, on which one that is static and position-independent crashes.
    cross_cargo "$arch" rustc --bin jitprof -- -C target-feature=+crt-static -C relocation-model=static \
        -C "link-arg=--sysroot=$TOOLS/static-glibc/$arch-conda-linux-gnu/sysroot"
    lay_out "$arch" "$work/$name"
    tar -C "$work" --owner 0 --group 0 -czf "$work/$name.tar.gz" "$name"

    mkdir -p "$work/deb/DEBIAN" "$work/tried"
    install -D -m 644 -t "$work/deb/usr/lib/systemd/system" packaging/jitprof-watch.service
    printf '%s\n' "Package: jitprof" "Version: $version" "Architecture: $debian_arch" "Section: devel" "Priority: optional" \
        "Maintainer: The jitprof developers" "Depends: libc6 (>= 2.17), libgcc-s1 | libgcc1" \
        "Recommends: ca-certificates" "Suggests: linux-perf | linux-tools-generic" "Description: $description" >"$work/deb/DEBIAN/control"
    dpkg-deb --root-owner-group --build "$work/deb" "$work/$deb" >/dev/null

    tar -C "$work/tried" -xf "$work/$name.tar.gz"
    dpkg-deb -x "$work/$deb" "$work/tried"
    ! readelf -dl "$work/tried/$name/bin/jitprof" | grep -E 'NEEDED|INTERP' || die "the tarball's command is not static"
    try "$arch" "$work/tried/$name"
    try "$arch" "$work/tried/usr"
    mv "$work/$name.tar.gz" "$work/$deb" "$out"
    printf '%s\n' "$out/$name.tar.gz" "$out/$deb"
done
