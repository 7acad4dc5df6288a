#!/bin/sh
# An attestation sidecar for tests, in the image leasehold/attestation-sidecar:1. It serves AEP-83's `POST /quote` with no
# TEE behind it. Its report is the nonce, followed by the pod's name and by the capabilities that the sidecar has.
set -eu

if [ $# -eq 0 ]; then
  exec socat "OPENSSL-LISTEN:${ATTESTATION_LISTEN_ADDR#:},fork,reuseaddr,cert=/sidecar.pem,verify=0" "EXEC:$0 answer"
fi

# reply STATUS TYPE BODY
reply() {
  printf 'HTTP/1.1 %s\r\nContent-Type: %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n' "$1" "$2" $((${#3} + 1)) "$3"
  exit
}

read -r method path _
length=0
while read -r name value && [ -n "$value" ]; do
  if [ "$name" = Content-Length: ]; then length=${value%?}; fi
done
body=$(dd bs=1 count="$length" 2>/dev/null)
[ "$method $path" = "POST /quote" ] || reply "404 Not Found" text/plain "404 page not found"

nonce=$(printf '%s' "$body" | sed -n 's/.*"nonce": *"\([^"]*\)".*/\1/p')
[ "$(printf '%s' "$nonce" | base64 -d | wc -c)" -eq 64 ] || reply "400 Bad Request" text/plain "nonce must be exactly 64 bytes"
if printf '%s' "$body" | grep -q '"bind_tls": *true'; then bound=true; else bound=false; fi
report=$({
  printf '%s' "$nonce" | base64 -d
  printf ' %s %s' "$(hostname)" "$(sed -n 's/^CapEff:\t//p' /proc/self/status)"
} | base64 -w 0)
gpus='[{"device_index": 1, "report": "Z3B1"}]'
reply "200 OK" application/json \
  "{\"tee_platform\": \"snp\", \"report\": \"$report\", \"cert_chain\": \"\", \"auxblob\": \"\", \"gpu_reports\": $gpus, \"tls_bound\": $bound}"
