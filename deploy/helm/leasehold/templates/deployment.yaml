apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "leasehold.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "leasehold.labels" . | nindent 8 }}
      annotations:
        leasehold.dev/settings: {{ include "leasehold.settings" . | sha256sum | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: leasehold
      enableServiceLinks: false
      # The pause container is then process 1, and reaps what a killed price script leaves behind.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: leasehold
          image: {{ include "leasehold.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [leasehold, serve, "--peer-listen=[$(POD_IP)]:8446"]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: LEASEHOLD_CONFIG, value: /etc/leasehold/settings.yaml}
            - {name: XDG_RUNTIME_DIR, value: /run/leasehold}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: api, containerPort: 8443}
            - {name: grpc, containerPort: 8444}
            - {name: metadata, containerPort: 8445}
            - {name: peer, containerPort: 8446}
            - {name: metrics, containerPort: 9090}
            {{- with include "leasehold.acmePort" . }}
            - {name: acme, containerPort: {{ . }}}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The Service must stop sending to this pod before it stops listening.
            preStop:
              sleep: {seconds: 3}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/leasehold, readOnly: true}
            - {name: socket, mountPath: /run/leasehold}
            {{- range $kind, $_ := include "leasehold.certificates" . | fromYaml }}
            - {name: {{ $kind }}, mountPath: /etc/leasehold-{{ $kind }}, readOnly: true}
            {{- end }}
            {{- if .Values.market.wallet.secret }}
            - {name: wallet, mountPath: /etc/leasehold-wallet, readOnly: true}
            {{- end }}
            {{- if .Values.market.priceScript }}
            - {name: scratch, mountPath: /tmp}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: settings
          configMap: {name: leasehold, defaultMode: 0555}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        {{- range $kind, $secret := include "leasehold.certificates" . | fromYaml }}
        - name: {{ $kind }}
          {{- /* cert-manager may need the cut-over to be done before it can issue. The chain's serves until then. */}}
          {{- $hasOneOnChain := or $.Values.gateway.chainCertificateSecret (include "leasehold.isOn" (index $.Values.settings "publish-certificate")) }}
          {{- $mayComeLater := and (eq $kind "tls") $.Values.gateway.issuerRef $hasOneOnChain }}
          secret: {secretName: {{ $secret | quote }}, optional: {{ not (empty $mayComeLater) }}}
        {{- end }}
        {{- with .Values.market.wallet.secret }}
        - name: wallet
          secret: {secretName: {{ . | quote }}}
        {{- end }}
        {{- if .Values.market.priceScript }}
        - name: scratch
          emptyDir: {sizeLimit: 64Mi}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "leasehold.selector" . | nindent 20 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "leasehold.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "leasehold.selector" . | nindent 6 }}
