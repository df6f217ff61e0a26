{{- with .Values.ingress }}
{{- if .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "payonce.metadata" (dict "root" $ "name" "ingest") | nindent 2 }}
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
          {{- range list "/api" "/callbacks" }}
          - path: {{ . }}
            pathType: Prefix
            backend:
              service: {name: {{ $.Release.Name }}-ingest, port: {name: http}}
          {{- end }}
{{- end }}
{{- end }}
