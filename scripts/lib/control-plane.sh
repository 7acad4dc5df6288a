# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler.

API_QPS=1000
API_BURST=2000

start_control_plane() {
  choose_ports
  create_credentials
  write_audit_policy
  start_etcd
  start_apiserver
  apply_gateway_crds
  await "the Gateway API CRDs" kube wait --for=condition=Established crd --all --timeout=5s
  [[ $(mode) == api-only ]] || start_controllers
}

apply_gateway_crds() {
  local crds
  crds=$(<"$DIR/gateway-crds")
  if kubernetes_at_least 1.31; then
    apply "$crds"
  else
    # One rule of TLSRoute calls isIP, which came with 1.31. The gateway does not start without that kind.
    awk 'FNR == 1 { print "---" } { sub(/!isIP\(h\)/, "true"); print }' "$crds"/*.yaml | apply
  fi
}

api_address() { if has_node; then echo "$NODE_IP"; else echo 127.0.0.1; fi; }

port() { cat "$DIR/config/$1.port"; }

# is_closed ADDRESS PORT
is_closed() { ! on_host bash -c ": </dev/tcp/$1/$2" 2>/dev/null; }

choose_ports() {
  local api=6443 etcd=2379 peer=2380
  # Below the ephemeral range, so that no client takes the port of a stopped API server.
  while ! has_node; do
    api=$((20000 + RANDOM % 3000 * 3)) etcd=$((api + 1)) peer=$((api + 2))
    is_closed 127.0.0.1 "$api" && is_closed 127.0.0.1 "$etcd" && is_closed 127.0.0.1 "$peer" && break
  done
  echo "$api" >"$DIR/config/api.port"
  echo "$etcd" >"$DIR/config/etcd.port"
  echo "$peer" >"$DIR/config/etcd-peer.port"
}

# One line a request. Streams would get two; they keep the one written when they open.
write_audit_policy() {
  cat >"$DIR/config/audit.yaml" <<YAML
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  # These make most of the requests, and no test reads theirs.
  - level: None
    users: [system:apiserver, system:kube-controller-manager, system:kubelet]
  - level: Metadata
    verbs: [watch]
    omitStages: [ResponseComplete]
  - level: Metadata
    resources:
      - resources: [pods/log, pods/exec, pods/attach, pods/portforward, "*/proxy"]
    omitStages: [ResponseComplete]
  - level: Metadata
YAML
}

start_etcd() {
  local client peer
  client=http://127.0.0.1:$(port etcd) peer=http://127.0.0.1:$(port etcd-peer)
  spawn etcd etcd --data-dir="$DIR/etcd" --unsafe-no-fsync --quota-backend-bytes=$((8 << 30)) \
    --listen-client-urls="$client" --advertise-client-urls="$client" \
    --listen-peer-urls="$peer" --initial-advertise-peer-urls="$peer" --initial-cluster="default=$peer"
  await_daemon etcd local_curl --fail --max-time 5 "$client/health"
}

start_apiserver() {
  is_running kube-apiserver || spawn_apiserver
  await_daemon kube-apiserver kube get --raw /readyz --request-timeout=5s
}

spawn_apiserver() {
  local flags=(
    --etcd-servers="http://127.0.0.1:$(port etcd)"
    --bind-address="$(api_address)" --advertise-address="$(api_address)" --secure-port="$(port api)"
    --tls-cert-file="$PKI/apiserver.crt" --tls-private-key-file="$PKI/apiserver.key"
    --token-auth-file="$PKI/tokens.csv" --authorization-mode=RBAC --allow-privileged
    --service-account-issuer=https://kubernetes.default.svc
    --service-account-key-file="$PKI/service-accounts.key"
    --service-account-signing-key-file="$PKI/service-accounts.key"
    --service-cluster-ip-range="$SERVICE_CIDR"
    --kubelet-preferred-address-types=InternalIP
    --kubelet-client-certificate="$PKI/apiserver.crt" --kubelet-client-key="$PKI/apiserver.key"
    # For the metrics API, which the API server passes on to metrics-server.
    --proxy-client-cert-file="$PKI/apiserver.crt" --proxy-client-key-file="$PKI/apiserver.key"
    --requestheader-client-ca-file="$PKI/ca.crt" --requestheader-allowed-names=kube-apiserver
    --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group
    --requestheader-extra-headers-prefix=X-Remote-Extra-
    --audit-policy-file="$DIR/config/audit.yaml" --audit-log-path="$DIR/audit.log"
    --audit-log-maxsize=1000000 # In megabytes. Zero would rotate at 100.
  )
  # A loopback address is not a valid endpoint for the `kubernetes` Service.
  has_node || flags+=(--endpoint-reconciler-type=none)
  # A dead node's pods are evicted after 5 s, not 5 minutes.
  ! has_node || flags+=(--default-{not-ready,unreachable}-toleration-seconds=5)
  # Nothing creates default service accounts, so this plugin would refuse every pod.
  [[ $(mode) != api-only ]] || flags+=(--disable-admission-plugins=ServiceAccount)
  spawn kube-apiserver kube-apiserver "${flags[@]}"
}

stop_apiserver() {
  stop_daemon kube-apiserver
  await "the API server's port to close" is_closed "$(api_address)" "$(port api)"
}

start_controllers() {
  spawn_controller_manager
  start_scheduler ""
  await_daemon kube-controller-manager kube get serviceaccount default
}

# spawn_controller_manager FLAG...
spawn_controller_manager() {
  local flags=(
    --kubeconfig="$PKI/kube-controller-manager.kubeconfig" --kube-api-qps="$API_QPS" --kube-api-burst="$API_BURST"
    --leader-elect=false --secure-port=0
    --service-account-private-key-file="$PKI/service-accounts.key" --root-ca-file="$PKI/ca.crt"
    --concurrent-namespace-syncs=50 --concurrent-gc-syncs=50
  )
  # Tests make Node objects that no kubelet reports for, and this controller would mark them as down.
  has_node || flags+=('--controllers=*,-node-lifecycle-controller')
  spawn kube-controller-manager kube-controller-manager "${flags[@]}" "$@"
}

# restart_controller_manager FLAG...
restart_controller_manager() {
  local canary=(--namespace kube-node-lease configmap kube-root-ca.crt)
  stop_daemon kube-controller-manager
  # Nothing reads this ConfigMap. Its return shows that the controllers work.
  kube delete --ignore-not-found "${canary[@]}" >/dev/null
  spawn_controller_manager "$@"
  await_daemon kube-controller-manager kube get "${canary[@]}"
}

# start_scheduler FILE: replaces a running one. FILE is a KubeSchedulerConfiguration without a
# clientConnection, or empty for the defaults.
start_scheduler() {
  local config=$DIR/config/scheduler.yaml audited
  stop_daemon kube-scheduler
  if [[ -n $1 ]]; then
    cat "$1"
  else
    printf '%s\n' 'apiVersion: kubescheduler.config.k8s.io/v1' 'kind: KubeSchedulerConfiguration'
  fi >"$config"
  echo "clientConnection: {kubeconfig: $PKI/kube-scheduler.kubeconfig, qps: $API_QPS, burst: $API_BURST}" >>"$config"
  audited=$(wc -c <"$DIR/audit.log")
  spawn kube-scheduler kube-scheduler --config="$config" --leader-elect=false --secure-port=0
  await_daemon kube-scheduler has_called_since system:kube-scheduler "$audited"
}

# has_called_since USER OFFSET: whether the audit log has a request by USER after that many bytes.
has_called_since() { grep -qF "\"username\":\"$1\"" <(tail -c "+$(($2 + 1))" "$DIR/audit.log"); }
