# Deploy it, change the greeting, and deploy it again: a job runs, and the new version waits at a preview host.
# `leasehold rollout status ID` shows that host, and `leasehold rollout promote ID` switches the traffic.
version: "2.0"

services:
  web:
    image: busybox:1.37
    env:
      - GREETING=Hello from version 1
      - >-
        LEASEHOLD_POLICY={readiness: {http: /, period: 2s}, drain: 5s, rollbackWindow: 2,
        blueGreen: {before: [{http: /}], promote: manual, scaleDownDelay: 1m},
        jobs: {upgrade: [{command: [echo, migrating], retries: 2}]}}
    command: [sh, -c]
    args:
      - |
        mkdir -p /www && echo "$GREETING" > /www/index.html
        trap exit TERM
        httpd -f -v -p 8080 -h /www & wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true

profiles:
  compute:
    web:
      resources:
        cpu:
          units: 0.1
        memory:
          size: 64Mi
        storage:
          size: 128Mi
  placement:
    anywhere:
      pricing:
        web:
          denom: uact
          amount: 1000

deployment:
  web:
    anywhere:
      profile: web
      count: 2
