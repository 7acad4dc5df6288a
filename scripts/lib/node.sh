# shellcheck shell=bash
# A node: containerd, the kubelet, kube-proxy and kube-router. It is node1, except under on_worker.

NODE=node1
# Pods get a cgroup of their own, so that `down` can tell them from any other container.
POD_CGROUP=leasehold-node
# What pods may request in all. The tests that fill the node count on it, whatever the machine has.
ALLOCATABLE_MILLICORES=1900
# Whether the node has only SMALL_ALLOCATABLE_MIB for its pods. add_small_worker overrides it.
IS_SMALL=false
SMALL_ALLOCATABLE_MIB=400
# A small node's kubelet evicts once its pods have less than this left before the kernel would kill one.
SMALL_EVICTION_MIB=200
NODE_LABELS=(akash.network=true akash.network/capabilities.storage.class.{default,beta2,beta3}"=1")
# Each node sees a directory of its own at this path.
LOCAL_DISK=$DIR/local-disk
GPU_LABEL=akash.network/capabilities.gpu.vendor.nvidia.model.a100

# Prints why pods cannot run here, or nothing. Installs the node's tools on the way.
node_obstacle() {
  local missing
  if [[ $(uname -s) != Linux ]]; then
    echo "pods need Linux"
  elif ((EUID != 0)); then
    echo "pods need root"
  elif (($(getconf _NPROCESSORS_ONLN) * 1000 < ALLOCATABLE_MILLICORES)); then
    echo "pods need two CPUs"
  elif ! unshare --net --mount true 2>/dev/null; then
    echo "cannot create network and mount namespaces"
  elif [[ ! -w /sys/fs/cgroup/cgroup.procs && ! -w /sys/fs/cgroup/memory/cgroup.procs ]]; then
    echo "cgroups are not writable"
  elif ! unshare --net test -e /proc/sys/net/bridge/bridge-nf-call-iptables; then
    echo "the kernel does not filter bridged traffic; run 'modprobe br_netfilter'"
  else
    missing=$(install_node_tools)
    [[ -z $missing ]] || echo "cannot install $missing (a node needs apt, conda and Go); see $INSTALL_LOG"
  fi
}

start_node() {
  start_containerd
  # With an external cloud provider, the kubelet keeps the addresses that describe_node sets.
  start_kubelet --node-ip="$NODE_IP" --cloud-provider=external
  describe_node
  start_kube_proxy
  await_daemon kubelet kube wait --for=condition=Ready "node/$NODE" --timeout=5s
  start_policy_engine
}

start_kube_proxy() {
  spawn kube-proxy kube-proxy --kubeconfig="$PKI/kube-proxy.kubeconfig" --hostname-override="$NODE" \
    --cluster-cidr="$POD_CIDR" --iptables-min-sync-period=200ms \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0
  await_daemon kube-proxy proxies_services
}

proxies_services() { [[ $(in_node_network iptables --wait --table nat --list-rules KUBE-SERVICES) == *" $API_SERVICE_IP/"* ]]; }

start_policy_engine() {
  # Only its firewall, which enforces NetworkPolicies.
  spawn kube-router kube-router --kubeconfig="$PKI/kube-router.kubeconfig" --hostname-override="$NODE" \
    --run-firewall --run-router=false --run-service-proxy=false --enable-cni=false --health-port=0 \
    --service-cluster-ip-range="$SERVICE_CIDR"
  await_daemon kube-router in_node_network iptables --wait --list-rules KUBE-ROUTER-FORWARD
}

start_containerd() {
  local bin=$DEBS/containerd/usr/bin
  mkdir -p "$HOST_DIR/config/cni"
  cat >"$HOST_DIR/config/cni/pods.conflist" <<JSON
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "$POD_CIDR"}}]}
JSON
  cat >"$HOST_DIR/config/containerd.toml" <<TOML
version = 2
root = "$HOST_DIR/containerd/root"
state = "$HOST_DIR/containerd/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$HOST_DIR/containerd.sock"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/$SANDBOX_IMAGE"
netns_mounts_under_state_dir = true
# Root in a CI container may be unable to load profiles or to lower OOM scores.
disable_apparmor = true
restrict_oom_score_adj = true
registry.config_path = "$REGISTRY_HOSTS"
cni.conf_dir = "$HOST_DIR/config/cni"
cni.bin_dir = "$DEBS/containernetworking-plugins/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
# Kata's name, for a test's confidential pods. They run in runc, and get none of this machine's devices.
containerd.runtimes.kata-qemu-snp.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.kata-qemu-snp.privileged_without_host_devices = true
TOML
  PATH=$bin:$PATH spawn containerd unshare --mount --uts \
    bash "$LIB/private-mounts.sh" "$NODE" "$HOST_DIR/host" "$LOCAL_DISK" \
    containerd --config "$HOST_DIR/config/containerd.toml"
  await_daemon containerd "$bin/ctr" --address "$HOST_DIR/containerd.sock" --connect-timeout 1s version
}

# start_kubelet FLAG...
start_kubelet() {
  local hierarchy
  local reserved=$(($(getconf _NPROCESSORS_ONLN) * 1000 - ALLOCATABLE_MILLICORES))
  local reserved_mib=0 eviction_mib=0
  if $IS_SMALL; then
    eviction_mib=$SMALL_EVICTION_MIB
    reserved_mib=$(($(getconf _PHYS_PAGES) * $(getconf PAGESIZE) / 2 ** 20 - SMALL_ALLOCATABLE_MIB - eviction_mib))
  fi
  for hierarchy in $(cgroup_hierarchies); do mkdir -p "$hierarchy/$POD_CGROUP"; done
  cat >"$HOST_DIR/config/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$HOST_DIR/containerd.sock
cgroupRoot: /$POD_CGROUP
podLogsDir: $HOST_DIR/logs/pods
maxPods: 200
systemReserved: {cpu: ${reserved}m, memory: ${reserved_mib}Mi}
clusterDomain: cluster.local
clusterDNS: [$DNS_SERVICE_IP]
resolvConf: ""
authentication:
  x509: {clientCAFile: $PKI/ca.crt}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}
serializeImagePulls: false
registryPullQPS: 0
# A heartbeat every 3 s, for the short grace period that holds while there are workers.
nodeLeaseDurationSeconds: 12
$(newer_kubelet_settings)
# The machine's swap and full disks are no reason to fail a test.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: $($IS_SMALL && echo "${eviction_mib}Mi" || echo 0%)}
YAML
  spawn kubelet nsenter --mount --uts --target "$(pid_of containerd)" "$(command -v kubelet)" \
    --config="$HOST_DIR/config/kubelet.yaml" --kubeconfig="$PKI/kubelet.kubeconfig" \
    --root-dir="$HOST_DIR/kubelet" --cert-dir="$HOST_DIR/pki/kubelet" \
    --hostname-override="$NODE" --node-labels="$(IFS=, && echo "${NODE_LABELS[*]}")" "$@"
  await_daemon kubelet kube get node "$NODE"
}

# A kubelet refuses to start with a feature gate that it does not know.
newer_kubelet_settings() {
  kubernetes_at_least 1.33 || return 0
  cat <<YAML
featureGates:
  # Otherwise one pod's pull secret opens a private image to every later pod.
  KubeletEnsureSecretPulledImages: true
  KubeletCrashLoopBackOffMax: true
# By default a crashing container waits 10 s, then 20 s, and the test that expects it to fail waits too.
crashLoopBackOff: {maxContainerRestartPeriod: 2s}
YAML
}

# Does the work of a cloud provider, an operator and a GPU device plugin.
describe_node() {
  local gpus='{"nvidia.com/gpu": "4"}'
  kube patch node "$NODE" --subresource=status --type=merge --patch "{\"status\": {
    \"addresses\": [{\"type\": \"InternalIP\", \"address\": \"$NODE_IP\"},
                    {\"type\": \"ExternalIP\", \"address\": \"$PUBLIC_IP\"}],
    \"capacity\": $gpus, \"allocatable\": $gpus}}" >/dev/null
  kube label node "$NODE" "$GPU_LABEL"{,.ram.80Gi,.interface.sxm}=4 >/dev/null
  kube taint node "$NODE" node.cloudprovider.kubernetes.io/uninitialized- >/dev/null
  apply <<<'{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"}'
}

cgroup_hierarchies() { awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup" { print $2 }' /proc/mounts; }

pod_pids() { find "$1" -name cgroup.procs -exec cat {} +; }

# Goes by cgroup, which works even when containerd is dead. The pods' mounts need no undoing:
# they vanish with containerd's mount namespace.
remove_pods() {
  local hierarchy
  # The shims first, so that none is still starting a container.
  [[ ! -e $HOST_NET ]] || await "the node's processes to exit" kill_listed ip netns pids "${HOST_NET##*/}"
  for hierarchy in $(cgroup_hierarchies); do
    [[ -d $hierarchy/$POD_CGROUP ]] || continue
    await "the pods to exit" kill_listed pod_pids "$hierarchy/$POD_CGROUP"
    await "the pods' cgroups to empty" find "$hierarchy/$POD_CGROUP" -depth -type d -delete
  done
}
