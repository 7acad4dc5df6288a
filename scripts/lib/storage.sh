# shellcheck shell=bash
# Storage classes, each backed by a fixed pool of directories.

VOLUMES_PER_CLASS=40

create_storage() {
  { storage_class beta2 true && storage_class beta3 false; } | apply
  KUBECONFIG=$PKI/recycler.kubeconfig spawn recycler bash "$LIB/recycle-volumes.sh" "$DIR/volumes"
}

# storage_class NAME IS_DEFAULT
storage_class() {
  local n
  cat <<YAML
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: $1
  labels: {akash.network: "true"}
  annotations: {storageclass.kubernetes.io/is-default-class: "$2"}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
YAML
  for ((n = 1; n <= VOLUMES_PER_CLASS; n++)); do
    install -d -m 777 "$DIR/volumes/$1-$n"
    cat <<YAML
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: $1-$n}
spec:
  storageClassName: $1
  capacity: {storage: 10Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: $DIR/volumes/$1-$n, type: Directory}
YAML
  done
}
