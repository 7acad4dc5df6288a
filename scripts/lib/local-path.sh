# shellcheck shell=bash
# Rancher's local-path provisioner, whose volumes are directories on one node's disk.

LOCAL_PATH_CLASS=beta1
LOCAL_PATH_LABEL=akash.network/capabilities.storage.class.$LOCAL_PATH_CLASS
LOCAL_PATH_PROVISIONER=rancher.io/local-path

offers_local_path() { [[ -e $DIR/pids/local-path ]]; }

start_local_path() {
  if is_running local-path; then return; fi
  local_path_objects | apply
  : >"$DIR/logs/local-path.log"
  spawn local-path local-path-provisioner start --kubeconfig="$PKI/local-path.kubeconfig" \
    --namespace=kube-system --service-account-name=local-path --configmap-name=local-path \
    --health-port=0 --kube-client-qps=100 --kube-client-burst=200
  await_daemon local-path grep -q 'Started provisioner controller' "$DIR/logs/local-path.log"
  kube label nodes --all --overwrite "$LOCAL_PATH_LABEL=1" >/dev/null
}

stop_local_path() {
  retire_daemon local-path
  kube label nodes --all "$LOCAL_PATH_LABEL-" >/dev/null
  force_delete_pods --namespace kube-system --selector app=local-path-helper
  local_path_objects | delete_objects -
  delete_local_volumes
}

# Also those that still have a claim, since nothing would delete them later.
delete_local_volumes() {
  local name volumes
  local ours="?(@.metadata.annotations.pv\\.kubernetes\\.io/provisioned-by=='$LOCAL_PATH_PROVISIONER')"
  volumes=$(kube get pv --output "jsonpath={.items[$ours].metadata.name}")
  for name in $volumes; do
    kube delete pv "$name" --ignore-not-found --wait=false >/dev/null
    # Fails if the volume had no finalizer and is gone.
    kube patch pv "$name" --patch '{"metadata": {"finalizers": null}}' &>/dev/null || true
  done
  rm -rf "$DIR"/{,node?/}"host$LOCAL_DISK"/*
}

# The provisioner runs `setup` and `teardown` in a helper pod on the volume's node.
local_path_objects() {
  cat <<YAML
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: $LOCAL_PATH_CLASS
  labels: {akash.network: "true"}
provisioner: $LOCAL_PATH_PROVISIONER
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: local-path, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local-path, namespace: kube-system}
data:
  config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["$LOCAL_DISK"]}]}'
  setup: mkdir -p -m 777 "\$VOL_DIR"
  teardown: rm -rf "\$VOL_DIR"
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata: {name: local-path, labels: {app: local-path-helper}}
    spec:
      containers: [{name: helper-pod, image: "busybox:1.36"}]
YAML
}
