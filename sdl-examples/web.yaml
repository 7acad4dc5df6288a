# One web server, reached through the host that the provider generates for it.
version: "2.0"

services:
  web:
    image: busybox:1.37
    env:
      - GREETING=Hello from Akash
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
      count: 1
