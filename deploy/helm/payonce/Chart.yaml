apiVersion: v2
name: payonce
description: A Kafka payment pipeline that never pays twice
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
