# A three-member etcd from the upstream image, which has no shell.
# The provider writes its configuration file, and starts no member before all three have an address.
version: "2.0"

services:
  etcd:
    image: quay.io/coreos/etcd:v3.6.4
    command: [etcd, --config-file, /var/run/akash/etcd.yaml]
    env:
      - |
        LEASEHOLD_POLICY=files:
          until: all
          templates:
            etcd.yaml: |
              name: $(AKASH_POD)
              data-dir: /data/etcd
              enable-grpc-gateway: true
              listen-peer-urls: http://0.0.0.0:2380
              listen-client-urls: http://0.0.0.0:2379
              initial-advertise-peer-urls: http://$(AKASH_POD_DNS):2380
              advertise-client-urls: http://$(AKASH_POD_DNS):2379
              initial-cluster: $(peers:{pod}=http://{dns}:2380)
        readiness: {http: /health, port: 2379, period: 2s}
    params:
      storage:
        data:
          mount: /data
    expose:
      # A deployment must have a public port. Turn etcd's authentication on before you store anything.
      - port: 2379
        to:
          - global: true
      - port: 2380
        to:
          - service: etcd

profiles:
  compute:
    etcd:
      resources:
        cpu:
          units: 0.5
        memory:
          size: 256Mi
        storage:
          - size: 128Mi
          - name: data
            size: 1Gi
            attributes:
              persistent: true
              class: beta2
  placement:
    anywhere:
      pricing:
        etcd:
          denom: uact
          amount: 1000

deployment:
  etcd:
    anywhere:
      profile: etcd
      count: 3
