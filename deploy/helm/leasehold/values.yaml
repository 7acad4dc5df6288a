image:
  # The name that `docker build -t leasehold:VERSION .` gives. A released chart names the released image.
  repository: leasehold
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Any setting of `leasehold serve`, named as its flag is. Changing one restarts the daemon and no tenant.
settings:
  log-format: json
  # deployment-ingress-domain: ingress.example.com
  # cluster-public-hostname: provider.example.com
  # keep-burstable: true

metadata:
  enabled: true
  service:
    name: akash-provider-metadata
    port: 8443

# Has the API server refuse the daemon's writes outside leases' namespaces and its own two.
confineWrites: true

networkPolicy:
  enabled: true
  # Who may read /metrics, as NetworkPolicy peers. Empty for every namespace that is no lease's.
  metricsFrom: []

# These two need the Prometheus operator's CRDs.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 2Gi

priorityClassName: ""
nodeSelector: {}
tolerations: []
# Empty to prefer a different node for each replica.
affinity: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
