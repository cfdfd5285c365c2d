apiVersion: v2
name: daskelm
description: A Dask cluster for daskelm, and a Job that trains or predicts on it
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
