# A job that saves its work when the provider gives notice, and again when it is told to stop.
# It only prints what it would save. Send a real checkpoint off the provider, since a close deletes the volumes.
version: "2.0"

services:
  job:
    image: busybox:1.37
    env:
      - "LEASEHOLD_POLICY={grace: 2m}"
    command: [sh, -c]
    args:
      - |
        ask() {
          wget -qO- --header "Authorization: Bearer $(cat "$AKASH_PROVIDER_METADATA_TOKEN_FILE")" \
            "$AKASH_PROVIDER_METADATA_URL/v1/$1"
        }
        checkpoint() { echo "checkpoint: $1"; }
        trap 'checkpoint "stopping, $(ask notices/notices/0/reason)"; exit' TERM

        mkdir -p /www && echo working > /www/index.html
        httpd -f -p 8080 -h /www &
        while true; do
          if notice=$(ask 'notices/notices/0?until=any&wait=10m'); then
            checkpoint "$notice"
            sleep 300
          fi
          sleep 1
        done &
        wait
    expose:
      - port: 8080
        as: 80
        to:
          - global: true

profiles:
  compute:
    job:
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
        job:
          denom: uact
          amount: 1000

deployment:
  job:
    anywhere:
      profile: job
      count: 1
