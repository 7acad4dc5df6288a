#!/usr/bin/env bash
# usage: recycle-volumes.sh VOLUMES_DIR
# Empties each released volume and returns it to the pool, so that a cluster never runs out.
# Kubernetes' own Recycle policy mixes up volumes that are released together.
set -uo pipefail

volumes=$1
states='{.metadata.name} {.status.phase} {.spec.claimRef.uid}{"\n"}'

recycle() {
  local name=$1 claim=$2
  # An old event must not empty a volume that has a new claim.
  [[ $(kubectl get pv "$name" --output "jsonpath=$states") == "$name Released $claim" ]] &&
    find "$volumes/$name" -mindepth 1 -delete &&
    chown 0:0 "$volumes/$name" && chmod 00777 "$volumes/$name" &&
    kubectl patch pv "$name" --patch '{"spec": {"claimRef": null}}'
}

# A watch ends whenever the API server stops.
while sleep 1; do
  kubectl get pv --watch --output "jsonpath=$states" | while read -r name phase claim; do
    if [[ $phase == Released && -n $claim && -d $volumes/$name ]]; then recycle "$name" "$claim"; fi
  done
done
