# What the Go provider registers at its start if attestation is on, and leaves behind when its pod is stopped.
# Facts from akash-network/provider v0.16.0-rc3, cluster/kube/webhook/registration.go.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: akash-attestation-sidecar-injector
webhooks:
  - name: attestation-sidecar-injector.akash.network
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 5
    clientConfig:
      service: {name: prod-provider, namespace: akash-services, path: /mutate, port: 9443}
    namespaceSelector:
      matchLabels: {akash.network: "true"}
      matchExpressions: [{key: akash.network/namespace, operator: Exists}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
