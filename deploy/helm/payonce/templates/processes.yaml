{{- range $name, $given := .Values.processes }}
{{- $own := mergeOverwrite (deepCopy $.Values.defaults) $given }}
{{- $it := dict "root" $ "name" $name "own" $own "arguments" (list "run" $name) }}
{{- /* Ingest, the console and the monitor report no consumer lag. At 0 replicas a process stays stopped. */}}
{{- $scales := and (gt (int $own.maxReplicas) (int $own.replicas)) (gt (int $own.replicas) 0) (not (has $name (list "ingest" "console" "monitor"))) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "payonce.metadata" $it | nindent 2 }}
spec:
  {{- if not $scales }}
  replicas: {{ $own.replicas }}
  {{- end }}
  # A new copy that stops at one of its start-up checks must not replace a working copy.
  minReadySeconds: 10
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "payonce.selector" $it | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "payonce.selector" $it | nindent 8 }}
      annotations:
        {{- merge (dict) $own.podAnnotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8080") | toYaml | nindent 8 }}
    spec:
      terminationGracePeriodSeconds: {{ $own.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        {{- range list "topology.kubernetes.io/zone" "kubernetes.io/hostname" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "payonce.selector" $it | nindent 14 }}
        {{- end }}
      {{- include "payonce.pod" $it | nindent 6 }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          # This does not check Kafka or Postgres, because restarting a process does not help in their outages.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- /* While Kafka is away, ingest is not ready but must still get callbacks, because some providers never repeat one. */}}
          readinessProbe:
            httpGet: {path: {{ eq $name "ingest" | ternary "/readyz/traffic" "/readyz" }}, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:
              sleep: {seconds: 5} # gives the Service time to stop sending requests here
---
apiVersion: v1
kind: Service
metadata:
  {{- include "payonce.metadata" $it | nindent 2 }}
spec:
  selector:
    {{- include "payonce.selector" $it | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "payonce.metadata" $it | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "payonce.selector" $it | nindent 6 }}
{{- if $scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "payonce.metadata" $it | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $.Release.Name }}-{{ $name }}}
  minReplicas: {{ $own.replicas }}
  maxReplicas: {{ $own.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: payonce_consumer_lag}
        target: {type: AverageValue, averageValue: {{ int $own.lagPerReplica | quote }}}
{{- end }}
{{- end }}
