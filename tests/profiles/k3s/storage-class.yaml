# Facts from k3s-io/k3s 0362e38d: manifests/local-storage.yaml.
#
# The default class of every k3s cluster. It has no `akash.network` label.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
  annotations: {storageclass.kubernetes.io/is-default-class: "true", defaultVolumeType: local}
provisioner: rancher.io/local-path
reclaimPolicy: Delete
volumeBindingMode: WaitForFirstConsumer
