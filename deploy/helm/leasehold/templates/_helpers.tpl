{{/* Names are fixed, since a cluster has one daemon and the CLI finds it by this label. */}}
{{- define "leasehold.selector" -}}
app.kubernetes.io/name: leasehold
{{- end }}

{{- define "leasehold.labels" -}}
{{ include "leasehold.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "leasehold.metadata" -}}
name: leasehold
namespace: {{ .Release.Namespace }}
labels:
  {{- include "leasehold.labels" . | nindent 2 }}
{{- end }}

{{- define "leasehold.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) }}
{{- end }}

{{- define "leasehold.hasGateway" -}}
{{- if and .Values.settings.provider (index .Values.settings "chain-rest") }}true{{ end }}
{{- end }}

{{/* Whether the value of a boolean setting is true, in any of the daemon's spellings. */}}
{{- define "leasehold.isOn" -}}
{{- if has (lower (toString .)) (list "true" "t" "1" "yes" "on") }}true{{ end }}
{{- end }}

{{/* The port on which the daemon answers ACME challenges, if it does. */}}
{{- define "leasehold.acmePort" -}}
{{- if and (include "leasehold.hasGateway" .) (include "leasehold.isOn" (index .Values.settings "cert-issuer-enabled")) }}
{{- index .Values.settings "cert-issuer-http-challenge-port" | default 5002 | int }}
{{- end }}
{{- end }}

{{- define "leasehold.tlsSecret" -}}
{{- .Values.gateway.tlsSecret | default (ternary "" "leasehold-gateway" (empty .Values.gateway.issuerRef)) }}
{{- end }}

{{/* The gateway's Secrets, by the word that their settings have. */}}
{{- define "leasehold.certificates" -}}
{{- if include "leasehold.hasGateway" . }}
{{- with include "leasehold.tlsSecret" . }}
tls: {{ . | quote }}
{{- end }}
{{- with .Values.gateway.chainCertificateSecret }}
chain: {{ . | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "leasehold.settings" -}}
{{- $settings := dict "metrics-listener" "0.0.0.0:9090" }}
{{- if .Values.metadata.enabled }}
{{- $scheme := ternary "https" "http" (hasKey .Values.settings "metadata-tls-cert") }}
{{- $service := .Values.metadata.service }}
{{- $_ := set $settings "pod-metadata-url" (printf "%s://%s.%s.svc:%v" $scheme $service.name .Release.Namespace $service.port) }}
{{- /* Tenants' pods do not have the daemon's pull secrets. */}}
{{- if not .Values.imagePullSecrets }}
{{- $_ := set $settings "metadata-sidecar-image" (include "leasehold.image" .) }}
{{- end }}
{{- end }}
{{- range $kind, $_ := include "leasehold.certificates" . | fromYaml }}
{{- $_ := set $settings (printf "gateway-%s-cert" $kind) (printf "/etc/leasehold-%s/tls.crt" $kind) }}
{{- $_ := set $settings (printf "gateway-%s-key" $kind) (printf "/etc/leasehold-%s/tls.key" $kind) }}
{{- end }}
{{- with .Values.market.wallet }}
{{- if .secret }}
{{- $_ := set $settings "wallet-key-file" (printf "/etc/leasehold-wallet/%s" .key) }}
{{- $_ := set $settings "wallet-password-file" (printf "/etc/leasehold-wallet/%s" .password) }}
{{- end }}
{{- end }}
{{- if .Values.market.priceScript }}
{{- $_ := set $settings "bid-price-strategy" "shellScript" }}
{{- $_ := set $settings "bid-price-script-path" "/etc/leasehold/price-script" }}
{{- end }}
{{- toYaml (merge (deepCopy .Values.settings) $settings) }}
{{- end }}
