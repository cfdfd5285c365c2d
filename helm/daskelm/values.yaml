image:
  # Required. No public image exists: build deploy/Dockerfile and push it.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# cpu, or cuda: each worker then asks for one nvidia.com/gpu, and the Job uses it. The image needs the gpu extra.
device: cpu

scheduler:
  resources:
    requests: {cpu: 250m}
    limits: {cpu: 1, memory: 1Gi}
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  # A worker has a thread for each CPU of the limit, and its memory limit less 256Mi.
  resources:
    limits: {cpu: 1, memory: 4Gi}
  nodeSelector: {}
  tolerations: []
  # By CPU use, in place of replicas. The cluster needs a metrics server.
  autoscaling:
    enabled: false
    minReplicas: 1
    maxReplicas: 8

job:
  # train, predict, or empty for no Job.
  command: ""
  # Each location is a path under /data or an s3:// URL.
  data: ""
  # Written by train, and read by predict.
  model: ""
  # train: the sample column that holds the classes.
  label: ""
  # train: a folder beside the model if empty.
  checkpoint: ""
  # predict: the table of calls.
  output: ""
  # More options of the command, such as ["--group", "donor"].
  extraArgs: []
  backoffLimit: 4
  resources:
    requests: {cpu: 250m}
    limits: {cpu: 1, memory: 2Gi}
  nodeSelector: {}
  tolerations: []

storage:
  # Mounted at /data in the workers and the Job. On several nodes it must be ReadWriteMany.
  existingClaim: ""
  # Its keys become variables of the workers and the Job: AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL.
  s3Secret: ""

# Whoever reaches the scheduler can run code on it. tls and networkPolicy are what keep others out.
tls:
  enabled: true
  # A Secret with ca.crt, tls.crt and tls.key. If empty, the chart makes one and keeps it over upgrades.
  existingSecret: ""

networkPolicy:
  enabled: true
  # NetworkPolicy peers, besides the release's own pods, that may reach the scheduler.
  clients: []
  # Peers that may reach the dashboard and the metrics, such as an ingress controller or Prometheus.
  viewers: []

# For the dashboard, which has no login of its own. Put one in front of it through the annotations.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tlsSecret: ""

# For the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}

# The ids that the pods run with. They must be able to write to the claim.
podSecurityContext:
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000

# For credentials that come with an identity. No Kubernetes API token is mounted.
serviceAccountName: ""
# More variables for every container.
env: []
