# shellcheck shell=bash
# The state directory: where it is, whose it is, and what kind of cluster it holds.

DIR=${LEASEHOLD_CLUSTER:-/var/tmp/leasehold-cluster-$UID}
[[ $DIR == /* ]] || DIR=$PWD/$DIR
# One spelling per directory, because processes are recognised by this path.
physical_path() {
  if [[ -d $1 ]]; then
    (cd "$1" 2>/dev/null && pwd -P) || echo "$1"
  else
    echo "$(physical_path "$(dirname "$1")")/$(basename "$1")" | tr -s /
  fi
}
DIR=$(physical_path "$DIR")
# The path is written into YAML, TOML and JSON.
[[ $DIR =~ ^[A-Za-z0-9/._+@-]+$ ]] ||
  die "cannot keep state in '$DIR'; set LEASEHOLD_CLUSTER to a path of letters, digits and /._+@-"

# The KUBE variables keep kubectl away from ~/.kube.
export LEASEHOLD_CLUSTER=$DIR KUBECONFIG=$DIR/kubeconfig KUBECACHEDIR=$DIR/kube-cache KUBERC=off

WANTED_KUBERNETES=${LEASEHOLD_KUBERNETES:-1.34}

# The node's namespaces and cgroup have fixed names. This link says whose they are.
NODE_CLAIM=/run/leasehold-node

is_state_dir() { [[ -O $DIR && -f $DIR/.leasehold-cluster ]]; }

mode() { cat "$DIR/.leasehold-cluster"; }

# Prints the cluster's Kubernetes version, or that of a new cluster if there is none.
kubernetes_version() { cat "$DIR/kubernetes-version" 2>/dev/null || echo "$WANTED_KUBERNETES"; }

has_node() { [[ ! -e $DIR/no-node ]]; }

# create_state MODE WHY_NO_NODE
create_state() {
  mkdir -p "$DIR"
  chmod 700 "$DIR"
  echo "$1" >"$DIR/.leasehold-cluster"
  mkdir "$DIR"/{config,logs,pids,pki}
  [[ $1 == full ]] || echo "$2" >"$DIR/no-node"
  echo "$KUBERNETES_MINOR" >"$DIR/kubernetes-version"
  gateway_crds >"$DIR/gateway-crds"
}

# The API server does not count: tests stop it on purpose.
is_live() {
  local name
  is_state_dir && [[ -e $DIR/ready ]] || return 1
  for name in $(daemons); do
    [[ $name == kube-apiserver ]] || is_running "$name" || return 1
  done
}

require_state() {
  if ! is_state_dir || [[ ! -e $DIR/ready ]]; then die "no cluster in $DIR; run 'scripts/cluster up'"; fi
  is_running etcd || die "the cluster in $DIR has died; run 'scripts/cluster up'"
}

require_live() {
  require_state
  is_live || die "part of the cluster in $DIR has died (see its logs/); run 'scripts/cluster up'"
}

require_node() {
  require_state
  has_node || die "this needs a node, and the cluster in $DIR has none: $(<"$DIR/no-node")"
}

owns_node() { [[ $(readlink "$NODE_CLAIM") == "$DIR" ]]; }

refuse_second_node() {
  local owner
  # Without root, `up` falls back to a control plane, which competes with nothing.
  if ((EUID == 0)) && owner=$(readlink "$NODE_CLAIM"); then
    die "only one cluster can have a node, and $owner has it." \
      "Use that one (export LEASEHOLD_CLUSTER=$owner)," \
      "stop it (LEASEHOLD_CLUSTER=$owner scripts/cluster down), or pass --no-node to 'up'."
  fi
}

claim_node() {
  ln -sT "$DIR" "$NODE_CLAIM" 2>/dev/null && return
  refuse_second_node
  die "cannot create $NODE_CLAIM; pass --no-node to 'up'"
}

release_node() { rm -f "$NODE_CLAIM"; }
