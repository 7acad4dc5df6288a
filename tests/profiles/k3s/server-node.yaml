# Facts from k3s-io/k3s 0ba4732c: pkg/nodeconfig/nodeconfig.go, and 93565e9a: pkg/cloudprovider/instances.go.
# The arguments are those of akash-network/provider-playbooks 4e78f28: roles/k3s/tasks/k3s-master.yml.
#
# What k3s writes on a server's Node. `node-args` is a JSON list of its arguments, those from its configuration
# file included, with each --flag=value split in two. ServiceLB runs, because no `--disable` lists `servicelb`.
# That flag may be repeated, and each value is a list with commas.
apiVersion: v1
kind: Node
metadata:
  name: node1
  labels: {node.kubernetes.io/instance-type: k3s}
  annotations:
    k3s.io/hostname: node1
    k3s.io/internal-ip: 10.200.0.1
    k3s.io/node-args: >-
      ["server","--disable","traefik,network-policy","--flannel-backend","none","--cluster-cidr","10.42.0.0/16",
      "--cluster-init","--node-ip","10.200.0.1","--node-name","node1","--tls-san","10.200.0.1",
      "--kubelet-arg","root-dir=/var/lib/kubelet","--data-dir","/var/lib/rancher/k3s",
      "--kube-scheduler-arg","config=/var/lib/rancher/k3s/server/etc/scheduler-config.yaml"]
