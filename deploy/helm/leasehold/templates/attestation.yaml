{{- $kataClasses := "^kata-qemu-(nvidia-gpu-)?(snp|tdx)$" }}
# Pod Security cannot allow the attestation sidecar alone, so its lease's namespace is `privileged`. This policy guards it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold-attestation
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  matchConstraints:
    namespaceSelector:
      matchLabels: {akash.network: "true", app.kubernetes.io/managed-by: leasehold, pod-security.kubernetes.io/enforce: privileged}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: containers
      expression: >-
        dyn(object.spec.containers) + dyn(object.spec.?initContainers.orValue([])) + dyn(object.spec.?ephemeralContainers.orValue([]))
    - name: isInKata
      expression: object.spec.?runtimeClassName.orValue("").matches({{ $kataClasses | quote }})
  validations:
    - expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false) ||
          (variables.isInKata && c.name == "akash-attestation-sidecar"))
      message: only the attestation sidecar may be privileged, and only in a Kata class
      reason: Forbidden
    - expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) &&
        object.spec.?volumes.orValue([]).all(v, !has(v.hostPath)) &&
        variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).size() == 0 &&
          c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
      message: a lease's pod may have no namespace, path or port of its node, and no added capability
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold-attestation
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  policyName: leasehold-attestation
  validationActions: [Deny]
---
# A pod names only its RuntimeClass. With another runtime behind that name, the sidecar would be privileged on the node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold-kata-handlers
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [node.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [runtimeclasses]}
  validations:
    - expression: '!object.metadata.name.matches({{ $kataClasses | quote }}) || object.handler.startsWith("kata")'
      message: Leasehold runs a privileged sidecar in this RuntimeClass, so its handler must be one of Kata's
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold-kata-handlers
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  policyName: leasehold-kata-handlers
  validationActions: [Deny]
