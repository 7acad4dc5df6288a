# A visit counter. The count lives in Redis, on a volume that outlasts its pod, and only this lease can reach it.
version: "2.0"

services:
  web:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        mkdir -p /www/cgi-bin
        cat > /www/cgi-bin/index.cgi <<'END'
        #!/bin/sh
        printf 'Content-Type: text/plain\r\n\r\nVisit '
        printf 'INCR visits\r\nQUIT\r\n' | nc db 6379 | head -n 1 | tr -d ':\r'
        END
        chmod +x /www/cgi-bin/index.cgi
        trap exit TERM
        httpd -f -v -p 8080 -h /www & wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true
  db:
    image: redis:7
    args: [redis-server, --appendonly, "yes", --protected-mode, "no", --dir, /data]
    expose:
      - port: 6379
        to:
          - service: web
    params:
      storage:
        data:
          mount: /data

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
    db:
      resources:
        cpu:
          units: 0.1
        memory:
          size: 128Mi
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
        web:
          denom: uact
          amount: 1000
        db:
          denom: uact
          amount: 1000

deployment:
  web:
    anywhere:
      profile: web
      count: 1
  db:
    anywhere:
      profile: db
      count: 1
