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
{{- if .Values.metadata.enabled }}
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
