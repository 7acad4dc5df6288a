# Facts from k3s-io/k3s 0821db5a: pkg/cloudprovider/servicelb.go.
#
# What ServiceLB makes for a LoadBalancer Service with no loadBalancerClass, here default/example on TCP port 2222.
# The name ends in the first 8 characters of the Service's uid. Each port of the Service becomes a host port.
#
# The real one has no node selector, and so runs on every node, until some node has the label
# svccontroller.k3s.cattle.io/enablelb. The selector and the image here are ours, and keep it from ever running.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: svclb-example-0a1b2c3d
  namespace: kube-system
  labels:
    svccontroller.k3s.cattle.io/svcname: example
    svccontroller.k3s.cattle.io/svcnamespace: default
    svccontroller.k3s.cattle.io/nodeselector: "false"
spec:
  selector:
    matchLabels: {app: svclb-example-0a1b2c3d}
  template:
    metadata:
      labels:
        app: svclb-example-0a1b2c3d
        svccontroller.k3s.cattle.io/svcname: example
        svccontroller.k3s.cattle.io/svcnamespace: default
    spec:
      nodeSelector: {leasehold.test/no-such-node: "true"}
      serviceAccountName: svclb
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
      containers:
        - name: lb-tcp-2222
          image: leasehold/never-pulled:1
          ports: [{name: lb-tcp-2222, containerPort: 2222, hostPort: 2222, protocol: TCP}]
