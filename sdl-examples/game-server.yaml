# TCP and UDP on one port, as many games need. Both get the same forwarded port.
# The stand-in game greets whoever calls.
version: "2.0"

services:
  game:
    image: alpine/socat:latest
    command: [sh, -c]
    args:
      - |
        trap exit TERM
        socat TCP4-LISTEN:27015,fork,reuseaddr SYSTEM:'echo Welcome over TCP' &
        socat UDP4-RECVFROM:27015,fork SYSTEM:'read -r line; echo Welcome over UDP' & wait
    expose:
      - port: 27015
        proto: tcp
        to:
          - global: true
      - port: 27015
        proto: udp
        to:
          - global: true

profiles:
  compute:
    game:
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
        game:
          denom: uact
          amount: 1000

deployment:
  game:
    anywhere:
      profile: game
      count: 1
