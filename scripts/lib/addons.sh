# shellcheck shell=bash
# What runs in pods: DNS, an ingress controller and a gateway.

PROBE_PORT=8181

start_addons() {
  local address
  { dns && ingress_controller && gateway; } | apply
  await "DNS and the routers to start" addons_available
  for address in {"$NODE_IP","$PUBLIC_IP"}:{80,8000}; do
    await "a router on $address" local_curl --max-time 2 "http://$address/"
  done
}

addons_available() {
  kube wait --for=condition=Available deployment --all --all-namespaces --timeout=10s && return
  kube get events --all-namespaces --field-selector type=Warning
  return 1
}

# workload NAMESPACE NAME LABEL IMAGE ARGS SERVICE_SPEC PROBE_PATH
# The pod sees the ConfigMap NAME, if there is one, in /config.
workload() {
  cat <<YAML
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: $2, namespace: $1}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "test-addon:$2"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: $2, namespace: $1}]
---
apiVersion: v1
kind: Service
metadata: {name: $2, namespace: $1, labels: {$3}}
spec: {selector: {$3}, $6}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: $2, namespace: $1}
spec:
  selector: {matchLabels: {$3}}
  template:
    metadata: {labels: {$3}}
    spec:
      serviceAccountName: $2
      priorityClassName: system-cluster-critical
      enableServiceLinks: false
      # Tests kill the other nodes, and a moment in which this one seems dead must not evict the pod.
      nodeSelector: {kubernetes.io/hostname: $NODE}
      tolerations: [{operator: Exists, effect: NoExecute}]
      volumes: [{name: config, configMap: {name: $2, optional: true}}]
      containers:
        - name: $2
          image: $4
          args: [$5]
          # A router rebuilds its configuration at each change, and would spend much of that time collecting garbage.
          env: [{name: GOGC, value: "400"}]
          # With no request it would have the least share of a busy CPU, and learn of changes late.
          resources: {requests: {cpu: 50m}}
          volumeMounts: [{name: config, mountPath: /config}]
          startupProbe:
            httpGet: {path: $7, port: $PROBE_PORT}
            periodSeconds: 1
            failureThreshold: $WAIT_SECONDS
YAML
}

dns() {
  cat <<YAML
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-dns, namespace: kube-system}
data:
  Corefile: |
    cluster.local {
      ready :$PROBE_PORT
      kubernetes
    }
    ingress.test {
      template IN A {
        answer "{{ .Name }} 60 IN A $PUBLIC_IP"
      }
      template ANY ANY {
        rcode NOERROR
      }
    }
    . {
      template ANY ANY {
        rcode NXDOMAIN
      }
    }
YAML
  workload kube-system kube-dns "k8s-app: kube-dns" leasehold/coredns:1 "-conf, /config/Corefile" \
    "clusterIP: $DNS_SERVICE_IP, ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}]" /ready
}

# traefik_router NAME PORTS FLAG...: a router in a namespace of its own, on both node addresses.
traefik_router() {
  local name=$1 ports=$2 label="app.kubernetes.io/name: $1" args
  shift 2
  args=$(printf '"%s", ' "$@" --ping --entrypoints.traefik.address=":$PROBE_PORT" \
    --providers.providersthrottleduration=100ms \
    --global.checknewversion=false --global.sendanonymoususage=false)
  cat <<YAML
---
apiVersion: v1
kind: Namespace
metadata: {name: $name, labels: {$label}}
YAML
  workload "$name" "$name" "$label" leasehold/traefik:1 "$args" \
    "externalIPs: [$NODE_IP, $PUBLIC_IP], ports: [$ports]" /ping
}

ingress_controller() {
  local provider=--providers.kubernetesingressnginx
  cat <<YAML
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata: {name: akash-ingress-class}
spec: {controller: k8s.io/ingress-nginx}
YAML
  traefik_router ingress-nginx "{name: http, port: 80}, {name: https, port: 443}" \
    --entrypoints.http.address=:80 --entrypoints.https.address=:443 --entrypoints.https.http.tls=true \
    "$provider.ingressclass=akash-ingress-class"
}

gateway() {
  traefik_router akash-gateway "{name: http, port: 8000}" \
    --entrypoints.http.address=:8000 --providers.kubernetesgateway
  cat <<YAML
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: akash-gateway, namespace: akash-gateway}
spec:
  gatewayClassName: traefik
  listeners:
    - name: http
      protocol: HTTP
      port: 8000
      allowedRoutes: {namespaces: {from: All}}
YAML
}
