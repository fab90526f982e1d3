apiVersion: v2
name: tailrace
description: Change data capture from Oracle redo logs and PostgreSQL, served over gRPC
type: application
version: 0.2.0
appVersion: 0.2.0
# The first with stable gRPC probes.
kubeVersion: ">=1.27.0-0"
