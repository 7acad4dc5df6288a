# Made from the chart by scripts/manifests. It needs the namespace akash-services.
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: leasehold
  # Egress stays open, as no selector can name the API server.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8446, protocol: TCP}]
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: leasehold
    - ports: [{port: 8445, protocol: TCP}]
      from:
        - namespaceSelector:
            matchExpressions: [{key: akash.network/namespace, operator: Exists}]
    - ports: [{port: 9090, protocol: TCP}]
      from:
        - namespaceSelector:
            matchExpressions: [{key: akash.network/namespace, operator: DoesNotExist}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: leasehold
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
data:
  settings.yaml: |
    log-format: json
    metadata-sidecar-image: leasehold:0.1.1
    metrics-listener: 0.0.0.0:9090
    pod-metadata-url: http://akash-provider-metadata.akash-services.svc:8443
---
# The manifests namespace and the CRDs are made by the daemon and not by this chart, so that no uninstall removes them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: leasehold
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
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
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: leasehold}
subjects:
  - {kind: ServiceAccount, name: leasehold, namespace: akash-services}
---
apiVersion: v1
kind: Service
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  clusterIP: None
  # A replica that cannot see the cluster is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: leasehold
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: akash-provider-metadata
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: leasehold
  ports:
    - {name: metadata, port: 8443, protocol: TCP, targetPort: 8445}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leasehold
  namespace: akash-services
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: leasehold
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leasehold
        app.kubernetes.io/version: "0.1.1"
      annotations:
        leasehold.dev/settings: "3e92af95474b872a"
    spec:
      serviceAccountName: leasehold
      enableServiceLinks: false
      # The pause container is then process 1, and reaps what a killed price script leaves behind.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: leasehold
          image: "leasehold:0.1.1"
          imagePullPolicy: IfNotPresent
          command: [leasehold, serve, "--peer-listen=[$(POD_IP)]:8446"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: LEASEHOLD_CONFIG, value: /etc/leasehold/settings.yaml}
            - {name: XDG_RUNTIME_DIR, value: /run/leasehold}
          ports:
            - {name: api, containerPort: 8443}
            - {name: grpc, containerPort: 8444}
            - {name: metadata, containerPort: 8445}
            - {name: peer, containerPort: 8446}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service must stop sending to this pod before it stops listening.
            preStop:
              sleep: {seconds: 3}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            limits:
              memory: 2Gi
            requests:
              cpu: 100m
              memory: 256Mi
          volumeMounts:
            - {name: settings, mountPath: /etc/leasehold, readOnly: true}
            - {name: socket, mountPath: /run/leasehold}
      volumes:
        - name: settings
          configMap: {name: leasehold, defaultMode: 0555}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: leasehold
---
# Pod Security cannot allow the attestation sidecar alone, so its lease's namespace is `privileged`. This policy guards it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold-attestation
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {akash.network: "true", app.kubernetes.io/managed-by: leasehold, pod-security.kubernetes.io/enforce: privileged}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: containers
      expression: >-
        dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])) + dyn(object.spec.?ephemeralContainers.orValue([]))
    - name: isInKata
      expression: object.spec.?runtimeClassName.orValue("").matches("^kata-qemu-(nvidia-gpu-)?(snp|tdx)$")
  validations:
    - expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false) ||
          (variables.isInKata && c.name == "akash-attestation-sidecar"))
      message: only the attestation sidecar may be privileged, and only in a Kata class
      reason: Forbidden
    - expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        object.spec.?volumes.orValue([]).all(v, !has(v.hostPath)) &&
        variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).size() == 0 &&
          c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
      message: a lease's pod may have no namespace, path or port of its node, and no added capability
      reason: Forbidden
---
# A pod names only its RuntimeClass. With another runtime behind that name, the sidecar would be privileged on the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold-kata-handlers
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [node.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [runtimeclasses]}
  validations:
    - expression: '!object.metadata.name.matches("^kata-qemu-(nvidia-gpu-)?(snp|tdx)$") || object.handler.startsWith("kata")'
      message: Leasehold runs a privileged sidecar in this RuntimeClass, so its handler must be one of Kata's
      reason: Forbidden
---
# RBAC cannot name namespaces that do not exist yet. This can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE, CONNECT], resources: ["*/*"], scope: Namespaced}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [namespaces]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == "system:serviceaccount:akash-services:leasehold"
  variables:
    - name: place
      expression: 'request.resource.resource == "namespaces" ? request.name : request.namespace'
  validations:
    - expression: >-
        request.resource.resource == "nodes" ||
        variables.place.matches("^[0-9a-v]{45}$") || variables.place == "lease" ||
        (variables.place == "akash-services" && request.resource.resource == "services")
      message: Leasehold may write only to leases' namespaces, its manifests namespace and its metadata Service
      reason: Forbidden
    # Without a control plane's taint, a tenant's pod could be put there.
    - expression: >-
        request.resource.resource != "nodes" ||
        (has(object.spec.taints) ? object.spec.taints : []) == (has(oldObject.spec.taints) ? oldObject.spec.taints : [])
      message: Leasehold may not change a node's taints
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold-attestation
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  policyName: leasehold-attestation
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold-kata-handlers
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  policyName: leasehold-kata-handlers
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold
  labels:
    app.kubernetes.io/name: leasehold
    app.kubernetes.io/version: "0.1.1"
spec:
  policyName: leasehold
  validationActions: [Deny]
