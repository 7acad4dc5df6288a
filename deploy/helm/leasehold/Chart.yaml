apiVersion: v2
name: leasehold
description: Runs Akash leases on Kubernetes
type: application
version: 0.1.1
appVersion: 0.1.1
kubeVersion: ">=1.30.0-0"
keywords: [akash, provider]
