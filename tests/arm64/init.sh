#!/busybox sh
# shellcheck shell=dash
# The first process of the emulated machine. It mounts the file systems, runs guest.sh, and switches the machine off.

while read -r module; do
    /busybox insmod "/modules/$module"
done </order

/busybox mkdir -p /dev /new
/busybox mount -t devtmpfs none /dev
/busybox mount -t ext4 /dev/vda /new
/busybox mkdir -p /new/dev /new/proc /new/sys /new/tmp /new/root /new/shared
/busybox mount -t devtmpfs none /new/dev
/busybox mount -t proc none /new/proc
/busybox mount -t sysfs none /new/sys
/busybox mount -t 9p -o trans=virtio,msize=262144 shared /new/shared
/busybox ln -s /proc/self/fd /new/dev/fd
exec /busybox switch_root /new /usr/bin/bash -c 'bash /shared/guest.sh; busybox poweroff -f'
