# Facts from k3s-io/k3s 0ba4732c: pkg/nodeconfig/nodeconfig.go, and 93565e9a: pkg/cloudprovider/instances.go.
# The arguments are those of akash-network/provider-playbooks 4e78f28: roles/k3s/tasks/k3s-worker.yml.
#
# What k3s writes on an agent's Node. Only servers take `--disable`, so this says nothing about ServiceLB.
# `scripts/cluster` applies it to each worker, under that worker's name.
apiVersion: v1
kind: Node
metadata:
  name: node2
  labels: {node.kubernetes.io/instance-type: k3s}
  annotations:
    k3s.io/hostname: node2
    k3s.io/node-args: '["agent","--node-name","node2"]'
