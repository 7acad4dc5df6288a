# Facts from akash-network/provider-playbooks 4e78f28: roles/k3s/templates/scheduler-config.yaml.
# Its scripts/setup_provider.sh gives kubespray the same strategy and weights.
#
# The scheduler prefers the fullest node, above all in GPUs. By default it prefers the emptiest.
# `scripts/cluster` appends the clientConnection.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    # Only the k3s variant has this line. It sets no weight, so the plugin's score counts once, as by default.
    plugins: {score: {enabled: [{name: NodeResourcesFit}]}}
    pluginConfig:
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
            resources:
              - {name: nvidia.com/gpu, weight: 10}
              - {name: memory, weight: 1}
              - {name: cpu, weight: 1}
              - {name: ephemeral-storage, weight: 1}
