{{- /* Only the listed paths are published, because /metrics and the health checks need no key. */}}
{{- $consolePages := list "/sign-in" "/sign-out" "/static" "/providers" "/cases" "/cases.csv" "/payments" "/search" "/batches" "/wallets" "/reconcile" "/audit" }}
{{- $published := dict
  "ingest" (dict "values" .Values.ingress "Prefix" (list "/api" "/callbacks"))
  "console" (dict "values" .Values.consoleIngress "Prefix" $consolePages "Exact" (list "/"))
}}
{{- range $name, $paths := $published }}
{{- with $paths.values }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "payonce.metadata" (dict "root" $ "name" $name) | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          {{- range $type := list "Exact" "Prefix" }}
          {{- range index $paths $type }}
          - path: {{ . }}
            pathType: {{ $type }}
            backend:
              service: {name: {{ $.Release.Name }}-{{ $name }}, port: {name: http}}
          {{- end }}
          {{- end }}
{{- end }}
{{- end }}
{{- end }}
