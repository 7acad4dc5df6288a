# Facts from k3s-io/k3s 0821db5a: pkg/cloudprovider/servicelb.go.
#
# ServiceLB, the load balancer built into k3s, creates this account when it starts. Turning ServiceLB off
# deletes its DaemonSets but not the account, so the account shows only that ServiceLB has run at some time.
apiVersion: v1
kind: ServiceAccount
metadata: {name: svclb, namespace: kube-system}
