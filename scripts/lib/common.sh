# shellcheck shell=bash
# Messages and small helpers.

say() { echo "cluster: $*" >&2; }

die() {
  say "$@"
  exit 1
}

have() { command -v "$1" >/dev/null; }

sha256() { openssl dgst -sha256 -r "$1" | cut -d' ' -f1; }

go_os() { uname -s | tr '[:upper:]' '[:lower:]'; }

go_arch() { uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'; }

# A proxy from the environment cannot reach the cluster's addresses.
local_curl() { on_host curl -q --noproxy '*' --silent --show-error "$@"; }

kube() { on_host kubectl "$@"; }

apply() { kube apply --server-side -f "${1:--}" >/dev/null; }

delete_objects() { kube delete --ignore-not-found --timeout="${WAIT_SECONDS}s" -f "$1" >/dev/null; }

# force_delete_pods KUBECTL_FLAG...: keeps kubectl's warning about forcing to itself.
force_delete_pods() {
  local output
  output=$(kube delete pods --force --wait=false --ignore-not-found "$@" 2>&1) || die "$output"
}
