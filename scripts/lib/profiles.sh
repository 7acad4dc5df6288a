# shellcheck shell=bash
# Gives the cluster traits of those that providers run. The facts are in tests/profiles.

PROFILES=$LIB/../../tests/profiles
K3S_OBJECTS=(service-lb.yaml service-lb-daemon-set.yaml storage-class.yaml)

apply_kubespray() { apply "$PROFILES/kubespray/dns-cache.yaml"; }

remove_kubespray() { delete_objects "$PROFILES/kubespray/dns-cache.yaml"; }

apply_k3s() {
  local file n
  for file in "${K3S_OBJECTS[@]}"; do apply "$PROFILES/k3s/$file"; done
  has_node || return 0
  apply_as_k3s <"$PROFILES/k3s/server-node.yaml"
  for n in $(workers); do sed "s/node2/node$n/g" "$PROFILES/k3s/agent-node.yaml" | apply_as_k3s; done
}

remove_k3s() {
  local file n
  for file in "${K3S_OBJECTS[@]}"; do delete_objects "$PROFILES/k3s/$file"; done
  has_node || return 0
  for n in 1 $(workers); do
    printf '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node%s"}}' "$n" | apply_as_k3s
  done
}

# With a field manager of its own, applying an empty Node takes back exactly what the profile set.
apply_as_k3s() { kube apply --server-side --field-manager=k3s-profile --filename - >/dev/null; }

require_scheduler() { [[ $(mode) != api-only ]] || die "this needs a scheduler, and the cluster in $DIR has none"; }

apply_playbook() {
  require_scheduler
  start_scheduler "$PROFILES/playbook/scheduler.yaml"
}

remove_playbook() {
  require_scheduler
  start_scheduler ""
}

sweep_failed_pods() {
  local labels fields
  labels=$(cron_job_fact labelSelector)
  fields=$(cron_job_fact fieldSelector)
  kube delete pods --all-namespaces --selector "$labels" --field-selector "$fields"
}

cron_job_fact() {
  local file=$PROFILES/playbook/failed-pods-cron.yaml
  sed -n "s/^$1: //p" "$file" | grep . || die "$file has no $1"
}
