# One GPU, of either of two kinds, and shared memory as training frameworks need it.
# Put your own image in place of busybox.
version: "2.0"

services:
  trainer:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        mkdir -p /www && echo "Shared memory: $(df -m /dev/shm | awk 'END {print $2}') MiB" > /www/index.html
        trap exit TERM
        httpd -f -v -p 8080 -h /www & wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true
    params:
      storage:
        shm:
          mount: /dev/shm

profiles:
  compute:
    trainer:
      resources:
        cpu:
          units: 0.2
        memory:
          size: 256Mi
        storage:
          - name: shm
            size: 128Mi
            attributes:
              persistent: false
              class: ram
          - size: 1Gi
        gpu:
          units: 1
          attributes:
            vendor:
              nvidia:
                - model: a100
                  ram: 80Gi
                  interface: sxm
                - model: h100
  placement:
    anywhere:
      pricing:
        trainer:
          denom: uact
          amount: 1000

deployment:
  trainer:
    anywhere:
      profile: trainer
      count: 1
