# Facts from kubernetes-sigs/kubespray v2.31.0. Each entry names its file under roles/.
#
# Defaults that `scripts/cluster profile kubespray apply` does not reproduce. Tests read them from here.

# kubernetes/node/templates/kubelet-config.v1beta1.yaml.j2 and kubernetes/node/defaults/main.yml
kubelet:
  # While the DNS cache is on, it is a pod's only resolver.
  clusterDNS: ["169.254.25.10"]
  clusterDomain: cluster.local
  # A node pulls one image at a time, so a pull also waits for those of other tenants.
  maxParallelImagePulls: 1

# kubernetes/control-plane/defaults/main/main.yml
apiServer:
  eventTTL: 1h0m0s

# kubernetes-apps/ansible/templates/coredns-deployment.yml.j2
coreDNS:
  namespace: kube-system
  deployment: coredns
  podLabels: {k8s-app: kube-dns}

# kubespray_defaults/defaults/main/main.yml
network:
  plugin: calico
  proxyMode: ipvs
  serviceRange: 10.233.0.0/18
