{{/* Each of these takes a dict of `root`, `name` and, for the pod, `own` (its values) and `arguments`. */}}

{{- define "payonce.selector" -}}
app.kubernetes.io/name: payonce
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "payonce.metadata" -}}
name: {{ .root.Release.Name }}-{{ .name }}
labels:
  {{- include "payonce.selector" . | nindent 2 }}
{{- end }}

{{/* A pod's spec. It stops inside the container's entry, so that the caller can add ports and probes. */}}
{{- define "payonce.pod" -}}
{{- $values := .root.Values }}
{{- $settings := mergeOverwrite (deepCopy $values.settings) .own.settings }}
{{- $_ := required "Set settings.PAYONCE_KAFKA__BOOTSTRAP_SERVERS" $settings.PAYONCE_KAFKA__BOOTSTRAP_SERVERS -}}
automountServiceAccountToken: false
# Kubernetes would add variables for each Service, and Payonce could mistake them for settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson .own.nodeSelector }}
tolerations: {{ toJson .own.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
volumes:
  - name: tmp
    emptyDir: {}
  - name: secrets
    projected:
      defaultMode: 288 # 0440
      sources:
        {{- range .own.secrets }}
        - secret: {name: {{ quote . }}}
        {{- else }} []
        {{- end }}
containers:
  - name: {{ .name }}
    image: "{{ $values.image.repository }}:{{ .own.imageTag | default $values.image.tag | default .root.Chart.AppVersion }}"
    args: {{ toJson .arguments }}
    env:
      - {name: PAYONCE_SECRETS_DIR, value: /etc/payonce}
      {{- range $name, $value := $settings }}
      - name: {{ quote $name }}
        value: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
      {{- end }}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      - {name: secrets, mountPath: /etc/payonce, readOnly: true}
    resources: {{ toJson .own.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
{{- end }}
