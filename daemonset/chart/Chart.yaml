apiVersion: v2
name: nodewright
description: Configures the hosts of a Kubernetes cluster, and keeps workloads off a node until it is ready
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
