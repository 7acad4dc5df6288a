# shellcheck shell=bash
# Two network namespaces, the node and an outside host, joined only to each other.

NODE_IP=10.200.0.1
PUBLIC_IP=198.51.100.1
OUTSIDE_IP=198.51.100.2
SERVICE_CIDR=10.96.0.0/16
# shellcheck disable=SC2034 # Used by the other parts.
POD_CIDR=10.244.0.0/24 API_SERVICE_IP=10.96.0.1 DNS_SERVICE_IP=10.96.0.10

NODE_NET=/run/netns/leasehold-node
OUTSIDE_NET=/run/netns/leasehold-outside

# Runs a command where the API server is reachable.
on_host() {
  if has_node; then nsenter --net="$NODE_NET" "$@"; else "$@"; fi
}

on_cluster_host() { [[ /proc/self/ns/net -ef $NODE_NET || /proc/self/ns/net -ef $OUTSIDE_NET ]]; }

# The node has no default route: any other address is unreachable at once, with no timeout.
create_network() {
  ip netns add "${NODE_NET##*/}"
  ip netns add "${OUTSIDE_NET##*/}"
  on_host ip -batch - <<IP
link set lo up
link add internal up type bridge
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
  # Services and policies must also see the traffic between pods on the bridge.
  echo 1 | on_host tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/bridge/bridge-nf-call-iptables >/dev/null
}

remove_network() {
  local net
  for net in "$NODE_NET" "$OUTSIDE_NET"; do
    [[ -e $net ]] || continue
    await "the processes in $net to exit" kill_listed ip netns pids "${net##*/}"
    ip netns delete "${net##*/}"
  done
}
