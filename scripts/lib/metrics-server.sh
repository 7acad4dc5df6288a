# shellcheck shell=bash
# metrics-server, which serves the metrics API behind the API server. It runs on node1, outside any pod.

METRICS_SERVER_PORT=4443

start_metrics_server() {
  if is_running metrics-server; then return; fi
  local kubeconfig=$PKI/metrics-server.kubeconfig
  # It takes no resolution under 10 s, which is how often a kubelet measures.
  spawn metrics-server metrics-server --{,authentication-,authorization-}kubeconfig="$kubeconfig" \
    --bind-address="$NODE_IP" --secure-port="$METRICS_SERVER_PORT" --cert-dir="$PKI/metrics-server" \
    --kubelet-client-certificate="$PKI/apiserver.crt" --kubelet-client-key="$PKI/apiserver.key" \
    --kubelet-insecure-tls --kubelet-preferred-address-types=InternalIP \
    --metric-resolution=10s --kubelet-request-timeout=8s
  metrics_server_objects | apply
  await_daemon metrics-server kube get --raw /apis/metrics.k8s.io/v1beta1/nodes
}

# The objects go first: no namespace can be deleted while an APIService does not answer.
stop_metrics_server() {
  metrics_server_objects | delete_objects -
  retire_daemon metrics-server
}

metrics_server_objects() {
  cat <<YAML
---
apiVersion: v1
kind: Service
metadata: {name: metrics-server, namespace: kube-system}
spec: {ports: [{name: https, port: 443}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: metrics-server
  namespace: kube-system
  labels: {kubernetes.io/service-name: metrics-server}
addressType: IPv4
ports: [{name: https, port: $METRICS_SERVER_PORT}]
endpoints: [{addresses: [$NODE_IP], conditions: {ready: true}}]
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true
  service: {name: metrics-server, namespace: kube-system}
YAML
}
