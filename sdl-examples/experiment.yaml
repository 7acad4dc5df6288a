# Deploy it, change the greeting, and deploy it again: the new version is first compared with a fresh pod of the old one.
# Only if it is no slower and fails no more often does it get traffic, and it is checked for as long as it has some.
version: "2.0"

services:
  web:
    image: busybox:1.37
    env:
      - GREETING=Hello from version 1
      - >-
        LEASEHOLD_POLICY={readiness: {http: /, period: 2s}, drain: 5s,
        canary: [{experiment: {duration: 1m, analysis: [{http: /, interval: 5s}]}}, {weight: 50}, {pause: 30s}],
        background: {fromStep: 2, analysis: [{http: /, failureLimit: 1}]}}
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
