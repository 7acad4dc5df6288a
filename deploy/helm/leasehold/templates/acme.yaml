{{- if include "leasehold.acmePort" . }}
{{- $settings := .Values.settings }}
{{- $host := required "cert-issuer-enabled needs settings.cluster-public-hostname" (index $settings "cluster-public-hostname") }}
# The authority asks port 80 of the public host, which is the router's. This route takes only its challenges.
apiVersion: v1
kind: Service
metadata:
  name: leasehold-acme
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "leasehold.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "leasehold.selector" . | nindent 4 }}
  ports:
    - {name: acme, port: 80, targetPort: acme}
---
{{- if eq (index $settings "ingress-mode" | default "ingress" | lower) "gateway-api" }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  parentRefs:
    - name: {{ index $settings "gateway-name" | default "akash-gateway" | quote }}
      namespace: {{ index $settings "gateway-namespace" | default "akash-gateway" | quote }}
  hostnames: [{{ $host | quote }}]
  rules:
    - matches:
        - path: {type: PathPrefix, value: /.well-known/acme-challenge}
      backendRefs:
        - {name: leasehold-acme, port: 80}
{{- else }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  ingressClassName: akash-ingress-class
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          # ingress-nginx refuses a dot in a path of the type Prefix.
          - path: /.well-known/acme-challenge/
            pathType: ImplementationSpecific
            backend:
              service: {name: leasehold-acme, port: {number: 80}}
{{- end }}
{{- end }}
