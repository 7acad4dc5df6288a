apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- include "leasehold.settings" . | nindent 4 }}
  {{- with .Values.market.priceScript }}
  price-script: {{ toJson . }}
  {{- end }}
