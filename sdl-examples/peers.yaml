# Three replicas that wait for each other through the provider's metadata service, and then talk.
# Each one's page lists the replicas that it has heard from.
version: "2.0"

services:
  ring:
    image: busybox:1.37
    command: [sh, -c]
    args:
      - |
        set -e
        trap exit TERM
        ask() {
          wget -qO- --header "Authorization: Bearer $(cat "$AKASH_PROVIDER_METADATA_TOKEN_FILE")" \
            "$AKASH_PROVIDER_METADATA_URL/v1/$1"
        }
        exports=$(ask 'env?until=all&wait=5m')
        eval "$exports"

        mkdir -p /www && echo "rank $AKASH_RANK" > /www/name
        httpd -f -p 8080 -h /www &
        for rank in $(seq 0 $((AKASH_WORLD_SIZE - 1))); do
          until timeout 5 wget -qO- "http://$(ask "ranks/ring/$rank/dns?until=all&wait=5m"):8080/name" >> /www/heard; do
            sleep 1
          done
        done
        echo "I am rank $AKASH_RANK of $AKASH_WORLD_SIZE, and I heard from:" $(cat /www/heard) | tee /www/index.html
        wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true

profiles:
  compute:
    ring:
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
        ring:
          denom: uact
          amount: 1000

deployment:
  ring:
    anywhere:
      profile: ring
      count: 3
