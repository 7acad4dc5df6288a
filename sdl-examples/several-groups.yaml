# One service in two regions. Each placement becomes a group and gets a lease of its own;
# choose one with `--group`.
version: "2.1"

services:
  web:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        mkdir -p /www && echo "Group $AKASH_GROUP_SEQUENCE" > /www/index.html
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
    east:
      attributes:
        region: us-east
      pricing:
        web:
          denom: uact
          amount: 1000
    west:
      attributes:
        region: us-west
      pricing:
        web:
          denom: uact
          amount: 1000

deployment:
  web:
    east:
      profile: web
      count: 1
    west:
      profile: web
      count: 2
