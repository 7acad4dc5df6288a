apiVersion: v1
kind: Service
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  # A replica that cannot see the cluster is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector:
    {{- include "leasehold.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
{{- $found := lookup "v1" "Service" .Release.Namespace .Values.metadata.service.name }}
{{- /* A daemon outside the cluster may have made it. Helm would refuse that one, and the daemon gives it its selector. */}}
{{- $isTheDaemons := and $found (not (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found)) }}
{{- if and .Values.metadata.enabled (not $isTheDaemons) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.metadata.service.name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  type: ClusterIP
  selector:
    {{- include "leasehold.selector" . | nindent 4 }}
  ports:
    - {name: metadata, port: {{ .Values.metadata.service.port }}, protocol: TCP, targetPort: 8445}
{{- end }}
