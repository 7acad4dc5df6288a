apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
---
# The manifests namespace and the CRDs are made by the daemon and not by this chart, so that no uninstall removes them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: leasehold
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
rules:
  # Leases' objects.
  - apiGroups: [""]
    resources: [namespaces, pods, secrets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts, services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses, networkpolicies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes, listenersets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [gateway.nginx.org]
    resources: [clientsettingspolicies, proxysettingspolicies]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [cert-manager.io]
    resources: [certificates]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [externaldns.k8s.io]
    resources: [dnsendpoints]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # The HTTP checks of an analysis.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch, create]
  {{- if include "leasehold.hasGateway" . }}
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # For attestation quotes.
  - apiGroups: [""]
    resources: [pods/proxy]
    verbs: [create]
  {{- end }}
  # Records.
  - apiGroups: [akash.network]
    resources: [manifests, providerhosts, providerleasedips]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [leasehold.dev]
    resources: [tenancies, reservations]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [leasehold.dev]
    resources: [tunings, markets, blocklists]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [leasehold.dev]
    resources: [tenancies/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - tenancies.leasehold.dev
      - reservations.leasehold.dev
      - tunings.leasehold.dev
      - markets.leasehold.dev
      - blocklists.leasehold.dev
      - manifests.akash.network
      - providerhosts.akash.network
      - providerleasedips.akash.network
    verbs: [get, create, patch]
  # Which policies the Gateway takes.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  # The election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [leasehold-leader]
    verbs: [get, patch]
  # What an image pre-pull must request.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list, watch]
  # Capacity, and the addresses that network policies name.
  - apiGroups: [""]
    resources: [nodes, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csistoragecapacities]
    verbs: [list, watch]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  - apiGroups: [metallb.io]
    resources: [ipaddresspools]
    verbs: [list, watch]
  - apiGroups: [ceph.rook.io]
    resources: [cephclusters, cephblockpools, cephfilesystems]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["operator-inventory:rest"]
    verbs: [get]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [list]
  # Drains, and label-nodes.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # The keys that sign pods' tokens.
  - nonResourceURLs: [/openid/v1/jwks]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: leasehold
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: leasehold}
subjects:
  - {kind: ServiceAccount, name: leasehold, namespace: {{ .Release.Namespace }}}
