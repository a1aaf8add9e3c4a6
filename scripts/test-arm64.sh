#!/usr/bin/env bash
# Tests jitprof's aarch64 package on a real arm64 kernel, under emulation. It takes long, so scripts/test.sh leaves it out.
# The machine is Debian 13, whose libraries sign their return addresses. Arguments pick steps of tests/arm64/guest.sh.
set -euo pipefail
# shellcheck source=scripts/lib.sh
. "$(dirname "$0")/lib.sh"
cd "$ROOT"

need_basics
need_packages cpio kmod e2fsprogs qemu-system-arm xz-utils
need_jdk 8
need_jdk 17
need_root arm64-root trixie arm64 openjdk-21-jre-headless linux-perf busybox-static bash coreutils dpkg grep mount tar util-linux
need_root arm64-kernel trixie arm64 linux-image-arm64
scripts/package.sh aarch64

work=$TARGET/arm64
# The machine sees this folder as /shared, and leaves its results in it.
export JITPROF_ARM64_RESULTS=$work/shared

share_files() {
    local shared=$JITPROF_ARM64_RESULTS
    rm -rf "$shared"
    mkdir -p "$shared/classes"
    cp tests/arm64/guest.sh "$TARGET"/packages/jitprof_*_arm64.deb "$shared"
    printf '%s\n' "$@" >"$shared/steps"
    "$TOOLS/jdk8/bin/javac" -g -d "$shared/classes" java-tests/*.java java-tests/demo/*.java
    "$TOOLS/cross/bin/aarch64-conda-linux-gnu-gcc" -O2 -shared -fPIC -mbranch-protection=standard \
        -I"$TOOLS/jdk17/include" -I"$TOOLS/jdk17/include/linux" -o "$shared/natives.so" java-tests/native/natives.c
}

# The first file system has only what it takes to mount the others.
make_first_file_system() {
    local first=$work/first kernel=$TOOLS/arm64-kernel version module
    version=$(basename "$kernel"/usr/lib/modules/*)
    [ -e "$kernel/usr/lib/modules/$version/modules.dep" ] || depmod -b "$kernel" "$version"
    rm -rf "$first"
    mkdir -p "$first/modules"
    cp "$TOOLS/arm64-root/usr/bin/busybox" "$first"
    cp tests/arm64/init.sh "$first/init"
    modprobe -d "$kernel" -S "$version" --show-depends -a virtio_pci virtio_blk ext4 9pnet_virtio 9p |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            xz -dcf "$module" >"$first/modules/$(basename "$module" .xz)"
            basename "$module" .xz
        done >"$first/order"
    (cd "$first" && find . | cpio --quiet -o -H newc) >"$work/first.cpio"
}

share_files "$@"
make_first_file_system
[ -e "$TOOLS/arm64-root.img" ] || mke2fs -q -t ext4 -d "$TOOLS/arm64-root" "$TOOLS/arm64-root.img" 3G >/dev/null

# The emulator's own way to sign addresses is far quicker than the architecture's.
timeout 2h qemu-system-aarch64 -machine virt -cpu max,pauth-impdef=on,sve=off,sme=off -smp 2 -m 3G -nographic -no-reboot -nic none \
    -kernel "$(echo "$TOOLS"/arm64-kernel/boot/vmlinuz-*)" -initrd "$work/first.cpio" -append 'console=ttyAMA0 quiet panic=-1' \
    -drive "file=$TOOLS/arm64-root.img,format=raw,if=virtio,snapshot=on" \
    -virtfs "local,path=$JITPROF_ARM64_RESULTS,mount_tag=shared,security_model=none" </dev/null
cargo test --locked --release --test arm64 -- --nocapture "$@"
