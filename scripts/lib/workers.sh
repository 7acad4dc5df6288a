# shellcheck shell=bash
# Worker nodes, which join node1 for a while. Each keeps its files, logs and pids in $DIR/nodeN,
# so a dead worker does not make the cluster a dead one.

# These hold only while there is a worker: a busy node1 could miss so short a grace period.
QUICK_FAILURE_FLAGS=(
  --node-monitor-grace-period=20s --node-monitor-period=1s --node-eviction-rate=10
  # By default a small cluster stops evicting when most of its nodes are down.
  --large-cluster-size-threshold=0 --secondary-node-eviction-rate=10
)

# on_worker N COMMAND...: points the functions for nodes and daemons at worker N while COMMAND runs.
# shellcheck disable=SC2034 # Read by those functions.
on_worker() {
  local NODE=node$1 HOST_DIR=$DIR/node$1 HOST_NET=$NODE_NET$1
  local POD_CGROUP=$POD_CGROUP$1 POD_CIDR=$POD_PREFIX.$1.0/24
  "${@:2}"
}

require_workers() {
  local n
  for n; do
    [[ $n == [2-9] ]] || die "'$n' is not a worker; give a number from 2 to 9"
  done
  require_node
}

# Prints the number of each worker, running or killed.
workers() {
  local n
  for n in "${WORKERS[@]}"; do
    [[ ! -d $DIR/node$n ]] || echo "$n"
  done
}

detects_failure_quickly() {
  [[ $(command_line "$(pid_of kube-controller-manager)") == *"${QUICK_FAILURE_FLAGS[0]}"* ]]
}

add_workers() {
  local n pid pids=() has_failed=false
  detects_failure_quickly || restart_controller_manager "${QUICK_FAILURE_FLAGS[@]}"
  for n in $(printf '%s\n' "$@" | sort -u); do
    on_worker "$n" add_worker "$n" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || has_failed=true; done
  if $has_failed; then die "a worker did not start; see $DIR/node*/logs"; fi
}

add_small_worker() {
  # shellcheck disable=SC2034 # Read by start_kubelet.
  local IS_SMALL=true
  add_workers "$1"
}

add_worker() {
  local old_heartbeat=none
  if is_worker_running; then
    set_cable up
  else
    power_off
    # The Node object of a worker that was just killed still says Ready.
    old_heartbeat=$(ready_condition lastHeartbeatTime)
    boot "$1"
  fi
  await_daemon kubelet accepts_pods "$old_heartbeat"
  if offers_local_path; then kube label node "$NODE" --overwrite "$LOCAL_PATH_LABEL=1" >/dev/null; fi
}

is_worker_running() {
  local name
  for name in containerd kubelet kube-proxy kube-router; do is_running "$name" || return; done
}

boot() {
  mkdir -p "$HOST_DIR"/{config,logs,pids,pki}
  # A real machine keeps these in memory.
  rm -rf "$HOST_DIR"/{containerd/state,host/run}
  create_worker_network "$1"
  start_containerd
  start_kubelet --node-ip="$NODE_PREFIX.$1"
  start_kube_proxy
  start_policy_engine
}

# ready_condition FIELD: prints nothing if there is no Node object.
ready_condition() {
  kube get node "$NODE" --ignore-not-found --output "jsonpath={.status.conditions[?(@.type=='Ready')].$1}"
}

# accepts_pods OLD_HEARTBEAT
accepts_pods() {
  local taints
  [[ $(ready_condition lastHeartbeatTime) != "$1" && $(ready_condition status) == True ]] &&
    taints=$(kube get node "$NODE" --output 'jsonpath={.spec.taints[*].key}') &&
    [[ $taints != *node.kubernetes.io/not-ready* && $taints != *node.kubernetes.io/unreachable* ]]
}

# set_cable up|down
set_cable() {
  [[ -e $HOST_NET ]] || die "$NODE is not running; run 'scripts/cluster node add ${NODE#node}'"
  on_host ip link set "$NODE" "$1"
}

power_off() {
  # The cable first: a machine that loses power does not close its connections.
  on_host ip link delete "$NODE" 2>/dev/null || true
  remove_pods
  remove_namespace "$HOST_NET"
  rm -f "$HOST_DIR"/pids/*
}

kill_worker() {
  [[ -d $DIR/node$1 ]] || die "there is no node$1; run 'scripts/cluster node add $1'"
  on_worker "$1" power_off
}

# Goes by namespace and cgroup, which outlive a deleted state directory.
power_off_workers() {
  local n
  for n in "${WORKERS[@]}"; do on_worker "$n" power_off; done
}

remove_workers() {
  local n
  for n; do on_worker "$n" remove_worker; done
  if [[ -z $(workers) ]] && detects_failure_quickly; then restart_controller_manager; fi
}

remove_worker() {
  power_off
  # The Node first, so that no replacement pod is scheduled to it.
  kube delete node "$NODE" --ignore-not-found >/dev/null
  force_delete_pods --all-namespaces --field-selector "spec.nodeName=$NODE"
  on_host ip route flush "$POD_CIDR"
  rm -rf "$HOST_DIR"
}
