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
  # provider: akash1…
  # chain-rest: [https://node.example.com:1317]
  # node: https://node.example.com:26657
  # publish-record: true
  # publish-certificate: true
  # cert-issuer-enabled: true

# The tenants' gateway, on 8443 and 8444. It is on when settings has provider and chain-rest.
gateway:
  service:
    type: ClusterIP
    externalIPs: []
    annotations: {}
  # A TLS Secret with the pair from `leasehold cert`. With settings.publish-certificate none is needed.
  chainCertificateSecret: ""
  # A TLS Secret with a public authority's certificate for cluster-public-hostname.
  tlsSecret: ""
  # Has cert-manager issue that one, such as {kind: ClusterIssuer, name: letsencrypt}.
  issuerRef: {}

# For settings.bidding.
market:
  wallet:
    # The Secret with the provider's key. The defaults below suit the Go provider's.
    secret: ""
    # Its entry with a mnemonic or an armored key, and that with the armored key's password.
    key: key.txt
    password: key-pass.txt
  # The text of a price script: --set-file market.priceScript=FILE.
  priceScript: ""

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
