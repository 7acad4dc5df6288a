# Two services in confidential VMs. A TEE belongs to the whole group, so `tee` on one service covers both.
# Each pod has the provider's attestation sidecar, which takes 100m of its CPU and 64Mi of its memory.
version: "2.1"

services:
  web:
    image: nginx:1.27
    params:
      tee: cpu
    expose:
      - port: 80
        to:
          - global: true
  cache:
    image: redis:7
    expose:
      - port: 6379
        to:
          - service: web

profiles:
  compute:
    small:
      resources:
        cpu:
          units: 1
        memory:
          size: 512Mi
        storage:
          size: 1Gi
  placement:
    confidential:
      pricing:
        small:
          denom: uact
          amount: 1000

deployment:
  web:
    confidential:
      profile: small
      count: 1
  cache:
    confidential:
      profile: small
      count: 1
