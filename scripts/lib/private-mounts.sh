#!/usr/bin/env bash
# usage: unshare --mount --uts private-mounts.sh HOSTNAME SCRATCH DISK COMMAND...
# containerd and the kubelet write to fixed paths and set machine-wide kernel options.
# This sends those writes, and those to the directory DISK, to SCRATCH, then runs COMMAND.
set -euo pipefail

busybox hostname "$1"
scratch=$2
disk=$3
shift 3

for path in /run/containerd /var/lib/cni /var/lib/kubelet /var/log/containers "$disk"; do
  mkdir -p "$path" "$scratch$path"
  mount --bind "$scratch$path" "$path"
done

for path in /proc/sys/{vm/{overcommit_memory,panic_on_oom},kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}}; do
  [[ -e $path ]] || continue
  mkdir -p "$scratch${path%/*}"
  cat "$path" >"$scratch$path"
  mount --bind "$scratch$path" "$path"
done

exec "$@"
