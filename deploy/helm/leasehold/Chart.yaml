apiVersion: v2
name: leasehold
description: Runs Akash leases on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [akash, provider]
