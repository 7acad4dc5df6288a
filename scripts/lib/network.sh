# shellcheck shell=bash
# Network namespaces for the nodes and an outside host, joined only to each other.

# Node N has the address $NODE_PREFIX.N, and its pods are in $POD_PREFIX.N.0/24. Those of node1 are in $POD_PREFIX.0.0/24.
NODE_PREFIX=10.200.0
POD_PREFIX=10.244
WORKERS=({2..9})
NODE_IP=$NODE_PREFIX.1
PUBLIC_IP=198.51.100.1
OUTSIDE_IP=198.51.100.2
SERVICE_CIDR=10.96.0.0/16
# shellcheck disable=SC2034 # Used by the other parts.
POD_CIDR=$POD_PREFIX.0.0/24 API_SERVICE_IP=10.96.0.1 DNS_SERVICE_IP=10.96.0.10

NODE_NET=/run/netns/leasehold-node
OUTSIDE_NET=/run/netns/leasehold-outside
# The namespace in which daemons start. on_worker overrides it.
HOST_NET=$NODE_NET

# Runs a command where the API server is reachable.
on_host() {
  if has_node; then nsenter --net="$NODE_NET" "$@"; else "$@"; fi
}

in_node_network() { nsenter --net="$HOST_NET" "$@"; }

on_cluster_host() { [[ /proc/self/ns/net -ef $NODE_NET || /proc/self/ns/net -ef $OUTSIDE_NET ]]; }

# The node has no default route: any other address is unreachable at once, with no timeout.
create_network() {
  ip netns add "${NODE_NET##*/}"
  ip netns add "${OUTSIDE_NET##*/}"
  on_host ip -batch - <<IP
link set lo up
link add internal address $(mac_address 1) up type bridge
address add $NODE_IP/24 dev internal
route add $SERVICE_CIDR dev internal
link add public up type veth peer name public netns ${OUTSIDE_NET##*/}
address add $PUBLIC_IP/24 dev public
link set public up
IP
  nsenter --net="$OUTSIDE_NET" ip -batch - <<IP
link set lo up
link set public up
address add $OUTSIDE_IP/24 dev public
route add default via $PUBLIC_IP
IP
  enable_forwarding
}

# Fixed, so that ARP entries stay true when a worker reboots or the bridge gains a port.
mac_address() { echo "02:00:0a:c8:00:0$1"; }

enable_forwarding() {
  # Services and policies must also see the traffic between pods on the bridge.
  echo 1 | in_node_network tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables >/dev/null
}

# create_worker_network N: a cable, named after the worker, joins it to node1's bridge.
create_worker_network() {
  local n=$1 other
  ip netns add "${HOST_NET##*/}"
  on_host ip -batch - <<IP
link add node$n type veth peer name internal address $(mac_address "$n") netns ${HOST_NET##*/}
link set node$n master internal up
route replace $POD_PREFIX.$n.0/24 via $NODE_PREFIX.$n
IP
  {
    echo "link set lo up"
    echo "link set internal up"
    echo "address add $NODE_PREFIX.$n/24 dev internal"
    echo "route add default via $NODE_IP"
    for other in "${WORKERS[@]}"; do
      ((other == n)) || echo "route add $POD_PREFIX.$other.0/24 via $NODE_PREFIX.$other"
    done
  } | in_node_network ip -batch -
  enable_forwarding
}

remove_network() {
  remove_namespace "$NODE_NET"
  remove_namespace "$OUTSIDE_NET"
}

remove_namespace() {
  [[ -e $1 ]] || return 0
  await "the processes in $1 to exit" kill_listed ip netns pids "${1##*/}"
  ip netns delete "${1##*/}"
}
