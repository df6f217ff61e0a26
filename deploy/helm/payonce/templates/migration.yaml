{{- if .Values.migration.enabled }}
{{- $it := dict "root" $ "name" "migrate" "own" (mergeOverwrite (deepCopy .Values.defaults) .Values.migration) "arguments" (list "migrate") }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "payonce.metadata" $it | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 3
  template:
    metadata:
      labels:
        {{- include "payonce.selector" $it | nindent 8 }}
    spec:
      restartPolicy: Never
      {{- include "payonce.pod" $it | nindent 6 }}
{{- end }}
