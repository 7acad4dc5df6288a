# shellcheck shell=bash
# MetalLB's controller, which gives addresses to LoadBalancer Services. There is no speaker: the
# outside host's default route already leads to node1, where kube-proxy serves those addresses.

METALLB_NAMESPACE=metallb-system

metallb_namespace() { printf '{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "%s"}}' "$METALLB_NAMESPACE"; }

start_metallb() {
  if is_running metallb; then return; fi
  metallb_namespace | apply
  apply "$METALLB_CRDS"
  await "MetalLB's CRDs" kube wait --for=condition=Established --filename "$METALLB_CRDS" --timeout=5s
  : >"$DIR/logs/metallb.log"
  spawn metallb metallb-controller --kubeconfig="$PKI/metallb.kubeconfig" --namespace="$METALLB_NAMESPACE" \
    --webhook-mode=disabled --disable-cert-rotation
  await_daemon metallb grep -q 'Starting workers' "$DIR/logs/metallb.log"
}

stop_metallb() {
  retire_daemon metallb
  delete_objects "$METALLB_CRDS"
  metallb_namespace | delete_objects -
}
