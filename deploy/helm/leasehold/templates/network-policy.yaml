{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "leasehold.selector" . | nindent 6 }}
  # Egress stays open, as no selector can name the API server.
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8446, protocol: TCP}]
      from:
        - podSelector:
            matchLabels:
              {{- include "leasehold.selector" . | nindent 14 }}
    {{- if include "leasehold.hasGateway" . }}
    - ports: [{port: 8443, protocol: TCP}, {port: 8444, protocol: TCP}]
    {{- end }}
    {{- with include "leasehold.acmePort" . }}
    - ports: [{port: {{ . }}, protocol: TCP}]
    {{- end }}
    {{- if .Values.metadata.enabled }}
    - ports: [{port: 8445, protocol: TCP}]
      from:
        - namespaceSelector:
            matchExpressions: [{key: akash.network/namespace, operator: Exists}]
    {{- end }}
    - ports: [{port: 9090, protocol: TCP}]
      from:
        {{- with .Values.networkPolicy.metricsFrom }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - namespaceSelector:
            matchExpressions: [{key: akash.network/namespace, operator: DoesNotExist}]
        {{- end }}
{{- end }}
