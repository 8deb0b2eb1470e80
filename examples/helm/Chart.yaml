apiVersion: v2
name: tokenwait
description: vLLM with a tokenwait proxy in each pod, and its monitoring. It has not run in a cluster.
version: 0.2.0
# For native sidecar containers, and the `sleep` action of preStop.
kubeVersion: ">=1.30.0-0"
