# Facts from akash-network/provider-playbooks 4e78f28: roles/os/tasks/provider_crons.yml.
#
# A cron job on the host runs `kubectl delete pods` in all namespaces with these selectors.
# `scripts/cluster profile playbook sweep` reads the two selectors as bare text, so leave them unquoted.
schedule: "*/10 * * * *"
labelSelector: akash.network=true
fieldSelector: status.phase=Failed
