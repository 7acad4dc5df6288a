# The workloads that Akash's charts make from values.yaml, with the names, commands, mounts and variables that say how
# each is set up. Facts from akash-network/helm-charts f3d8d46, whose provider is 0.16.2. Its release is called `prod`.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: prod-provider}
spec:
  replicas: 1
  selector: {matchLabels: {app: prod-provider}}
  template:
    metadata: {labels: {app: prod-provider}}
    spec:
      containers:
        - name: provider
          image: ghcr.io/akash-network/provider:0.16.2
          args: [/bin/bash, /scripts/run.sh]
          envFrom: [{configMapRef: {name: prod-provider-main}}, {configMapRef: {name: prod-provider-letsencrypt}}]
          env:
            - {name: AKASH_BID_PRICE_SCRIPT_PATH, value: /scripts/price_script.sh}
            - {name: AKASH_BID_PRICE_ENDPOINT_SCALE, value: "1"}
          volumeMounts:
            - {name: scripts, mountPath: /scripts}
            - {name: keys, mountPath: /boot-keys}
      volumes:
        - {name: scripts, configMap: {name: prod-provider-script}}
        - {name: keys, secret: {secretName: prod-provider-keys}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prod-provider-script}
data:
  price_script.sh: "echo 1\n"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prod-provider-main}
data:
  AKASH_ATTESTATION_WEBHOOK_ENABLED: "true"
  AKASH_BID_DEPOSIT: 500000uakt
  AKASH_BID_PRICE_CPU_SCALE: "0.004"
  AKASH_BID_PRICE_IP_SCALE: "60"
  AKASH_BID_PRICE_MEMORY_SCALE: "0.0016"
  AKASH_BID_PRICE_STORAGE_SCALE: 0.00016,beta2=0.00016
  AKASH_BID_PRICE_STRATEGY: shellScript
  AKASH_BOOT_KEYS: /boot-keys
  AKASH_CHAIN_ID: akashnet-2
  AKASH_CLUSTER_K8S: "true"
  AKASH_CLUSTER_NODE_PORT_QUANTITY: "2500"
  AKASH_CLUSTER_PUBLIC_HOSTNAME: provider.example.com
  AKASH_DEPLOYMENT_INGRESS_DOMAIN: ingress.example.com
  AKASH_DEPLOYMENT_INGRESS_STATIC_HOSTS: "true"
  AKASH_DEPLOYMENT_RUNTIME_CLASS: none
  AKASH_FROM: provider-wallet
  AKASH_GAS: auto
  AKASH_GAS_ADJUSTMENT: "1.5"
  AKASH_GAS_PRICES: 0.025uakt
  AKASH_IP_OPERATOR: "false"
  AKASH_LOG_LEVEL: info
  AKASH_MINIMUM_BALANCE: "10000000"
  AKASH_MONITOR_MAX_RETRIES: "2304"
  AKASH_MONITOR_RETRY_PERIOD: 30s
  AKASH_MONITOR_RETRY_PERIOD_JITTER: 15s
  AKASH_NODE: http://akash-node-1:26657
  AKASH_OVERCOMMIT_PCT_CPU: "100"
  AKASH_OVERCOMMIT_PCT_MEM: "0"
  AKASH_RECLAMATION_WINDOW: 24h
  AKASH_TX_BROADCAST_TIMEOUT: 60s
  AKASH_WITHDRAWAL_PERIOD: 1h
  AP_GATEWAY_IMPLEMENTATION: nginx
  AP_GATEWAY_NAME: akash-gateway
  AP_GATEWAY_NAMESPACE: akash-gateway
  AP_INGRESS_MODE: gateway-api
  DEPLOYMENT_NETWORK_POLICIES_ENABLED: "false"
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prod-provider-letsencrypt}
data:
  AP_CERT_ISSUER_CA_DIR_URL: https://acme-v02.api.letsencrypt.org/directory
  AP_CERT_ISSUER_EMAIL: operator@example.com
  AP_CERT_ISSUER_ENABLED: "true"
  AP_CERT_ISSUER_HTTP_CHALLENGE_PORT: "5002"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator-hostname}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: hostname}}
  template:
    metadata: {labels: {app.kubernetes.io/name: hostname}}
    spec:
      containers:
        - {name: operator-hostname, image: ghcr.io/akash-network/provider:0.16.2, args: [provider-services, operator, hostname]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator-ip}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: ip}}
  template:
    metadata: {labels: {app.kubernetes.io/name: ip}}
    spec:
      containers:
        - {name: operator-ip, image: ghcr.io/akash-network/provider:0.16.2, args: [provider-services, operator, ip]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: operator-inventory}
spec:
  selector: {matchLabels: {app.kubernetes.io/name: inventory}}
  template:
    metadata: {labels: {app.kubernetes.io/name: inventory}}
    spec:
      containers:
        - {name: operator-inventory, image: ghcr.io/akash-network/provider:0.16.2, args: [provider-services, operator, inventory]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: akash-node-1}
spec:
  selector: {matchLabels: {app: akash-node}}
  template:
    metadata: {labels: {app: akash-node}}
    spec:
      containers:
        - name: akash-node
          image: ghcr.io/akash-network/node
          command: [/bin/akash, start]
          envFrom: [{configMapRef: {name: akash-node-env}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: akash-node-env}
data:
  AKASH_API_ENABLE: "false"
  AKASH_CHAIN_ID: akashnet-2
