{{- if include "leasehold.hasGateway" . }}
{{- $gateway := .Values.gateway }}
apiVersion: v1
kind: Service
metadata:
  name: leasehold-gateway
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
  annotations: {{ toJson $gateway.service.annotations }}
spec:
  type: {{ $gateway.service.type }}
  {{- with $gateway.service.externalIPs }}
  externalIPs: {{ toJson . }}
  {{- end }}
  {{- if ne $gateway.service.type "ClusterIP" }}
  # Keeps tenants' addresses, which the limits for each source need.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "leasehold.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 8443, targetPort: api}
    - {name: grpc, port: 8444, targetPort: grpc}
{{- with $gateway.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "leasehold.metadata" $ | nindent 2 }}
spec:
  secretName: {{ include "leasehold.tlsSecret" $ }}
  dnsNames:
    - {{ required "gateway.issuerRef needs settings.cluster-public-hostname" (index $.Values.settings "cluster-public-hostname") | quote }}
  issuerRef: {{ toJson . }}
{{- end }}
{{- end }}
