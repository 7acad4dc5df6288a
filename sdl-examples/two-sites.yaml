# Two sites in one container, each on its own host, and one with its own HTTP options.
version: "2.0"

services:
  sites:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        mkdir -p /shop /blog && echo shop > /shop/index.html && echo blog > /blog/index.html
        trap exit TERM
        httpd -f -p 8080 -h /shop &
        httpd -f -p 8081 -h /blog & wait
    expose:
      - port: 8080
        as: 80
        accept: [shop.example.com]
        http_options:
          max_body_size: 10485760
          read_timeout: 30000
        to:
          - global: true
      - port: 8081
        as: 80
        accept: [blog.example.com]
        to:
          - global: true

profiles:
  compute:
    sites:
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
        sites:
          denom: uact
          amount: 1000

deployment:
  sites:
    anywhere:
      profile: sites
      count: 1
