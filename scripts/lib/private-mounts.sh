#!/usr/bin/env bash
# usage: unshare --mount private-mounts.sh SCRATCH COMMAND...
# containerd and the kubelet write to fixed paths and set machine-wide kernel options.
# This sends those writes to SCRATCH, then runs COMMAND.
set -euo pipefail

scratch=$1
shift

for path in /run/containerd /var/lib/cni /var/lib/kubelet /var/log/containers; do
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
