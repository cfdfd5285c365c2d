imagePullSecrets: [{name: registry}]
scheduler: &placed
  nodeSelector: {pool: compute}
  tolerations: [{key: compute, operator: Exists, effect: NoSchedule}]
worker:
  <<: *placed
  autoscaling: {enabled: true}
job:
  <<: *placed
  command: train
  data: s3://lab/cells.zarr
  model: /data/model.delm
  label: "cell type: $(HOME)"
  extraArgs: [--seed, 20000000]
storage: {existingClaim: data, s3Secret: s3}
tls: {existingSecret: own}
networkPolicy:
  clients: [{podSelector: {matchLabels: {role: client}}}]
  viewers: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
ingress: {enabled: true, host: dask.example.org, className: nginx, tlsSecret: web, annotations: {example.org/login: "true"}}
podMonitor: {enabled: true, labels: {release: prometheus}}
serviceAccountName: reader
env: [{name: TZ, value: UTC}]
