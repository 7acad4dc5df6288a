# A service that logs in to Vault with its identity, and so has no secret in this file.
# docs/tenants/pods.md has the commands that make Vault trust the provider.
version: "2.0"

services:
  app:
    image: busybox:1.37
    env:
      - VAULT_ADDR=https://vault.example.com:8200
    command: [sh, -c]
    args:
      - |
        trap exit TERM
        ask() {
          wget -qO- --header "Authorization: Bearer $(cat "$AKASH_PROVIDER_METADATA_TOKEN_FILE")" \
            "$AKASH_PROVIDER_METADATA_URL/v1/$1"
        }
        field() { sed -n "s/.*\"$1\":\"\([^\"]*\)\".*/\1/p"; }
        log_in() {
          wget -qO- --post-data "{\"role\": \"app\", \"jwt\": \"$(ask 'identity?audience=vault')\"}" \
            "$VAULT_ADDR/v1/auth/jwt/login" | field client_token
        }
        until token=$(log_in) && [ -n "$token" ]; do sleep 2; done
        password=$(wget -qO- --header "X-Vault-Token: $token" "$VAULT_ADDR/v1/secret/data/app" | field password)

        mkdir -p /www && echo "I have a password of ${#password} characters" > /www/index.html
        httpd -f -p 8080 -h /www &
        wait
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
