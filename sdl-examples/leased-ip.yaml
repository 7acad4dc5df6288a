# A server on a public IP address of its own. The provider needs MetalLB.
version: "2.0"

endpoints:
  front:
    kind: ip

services:
  web:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        mkdir -p /www && echo "Hello from a leased address" > /www/index.html
        trap exit TERM
        httpd -f -v -p 8080 -h /www & wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true
            ip: front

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
      count: 1
