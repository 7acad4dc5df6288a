# Facts from kubernetes-sigs/kubespray v2.31.0: roles/kubernetes-apps/ansible/templates/nodelocaldns-daemonset.yml.j2,
# with the defaults in roles/kubespray_defaults/defaults/main/main.yml.
#
# NodeLocal DNSCache, which kubespray installs unless told not to. The DaemonSet and its pods differ in `k8s-app`.
# This is only an object to discover. Its node selector and image are ours, and keep it from ever running.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: nodelocaldns
  namespace: kube-system
  labels: {k8s-app: kube-dns, addonmanager.kubernetes.io/mode: Reconcile}
spec:
  selector:
    matchLabels: {k8s-app: node-local-dns}
  template:
    metadata:
      labels: {k8s-app: node-local-dns}
    spec:
      nodeSelector: {leasehold.test/no-such-node: "true"}
      hostNetwork: true
      dnsPolicy: Default
      serviceAccountName: nodelocaldns
      priorityClassName: system-node-critical
      containers:
        - name: node-cache
          image: leasehold/never-pulled:1
          args: ["-localip", "169.254.25.10", "-conf", "/etc/coredns/Corefile", "-upstreamsvc", "coredns"]
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            - {name: dns-tcp, containerPort: 53, protocol: TCP}
            - {name: metrics, containerPort: 9253, protocol: TCP}
