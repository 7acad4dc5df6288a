# An image that needs a login. The password goes into a Secret in the lease's namespace.
version: "2.0"

services:
  app:
    image: registry.example.com/acme/app:1
    credentials:
      host: registry.example.com
      username: deployer
      password: example-password
    command: [sh, -c]
    args:
      - |
        mkdir -p /www && echo "Pulled with a login" > /www/index.html
        trap exit TERM
        httpd -f -v -p 8080 -h /www & wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true

profiles:
  compute:
    app:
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
        app:
          denom: uact
          amount: 1000

deployment:
  app:
    anywhere:
      profile: app
      count: 1
