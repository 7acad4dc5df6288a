{{- if .Values.confineWrites }}
{{- $records := index .Values.settings "k8s-manifest-ns" | default "lease" }}
# RBAC cannot name namespaces that do not exist yet. This can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: leasehold
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: ["*"], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE, CONNECT], resources: ["*/*"], scope: Namespaced}
      - {apiGroups: [""], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [namespaces]}
      - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-daemon
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:leasehold"
  variables:
    - name: place
      expression: 'request.resource.resource == "namespaces" ? request.name : request.namespace'
  validations:
    - expression: >-
        request.resource.resource == "nodes" ||
        variables.place.matches("^[0-9a-v]{45}$") || variables.place == {{ $records | quote }} ||
        (variables.place == {{ .Release.Namespace | quote }} && request.resource.resource == "services")
      message: Leasehold may write only to leases' namespaces, its manifests namespace and its metadata Service
      reason: Forbidden
    # Without a control plane's taint, a tenant's pod could be put there.
    - expression: >-
        request.resource.resource != "nodes" ||
        (has(object.spec.taints) ? object.spec.taints : []) == (has(oldObject.spec.taints) ? oldObject.spec.taints : [])
      message: Leasehold may not change a node's taints
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: leasehold
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  policyName: leasehold
  validationActions: [Deny]
{{- end }}
