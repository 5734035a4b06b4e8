image:
  # Required: the repository of the image built from deploy/Dockerfile.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  pullSecrets: []

# Required: s3://bucket/prefix.
store: ""

# Required: a Secret with the keys BLOCKX_TOKEN, BLOCKX_AMQP_URL and BLOCKX_REDIS_URL. AWS_ACCESS_KEY_ID and
# AWS_SECRET_ACCESS_KEY are optional keys.
existingSecret: ""

# Non-secret environment variables for every pod, such as AWS_ENDPOINT_URL, BLOCKX_ALLOW_PACKAGES or BLOCKX_QUEUE_WINDOW.
env:
  AWS_REGION: us-east-1

# An existing ServiceAccount, for role-based access to S3.
serviceAccountName: ""

# How long a stopping worker continues to run its tasks. Pods get 20 more seconds to requeue unfinished tasks.
shutdownGraceSeconds: 60

scheduler:
  # Restore the ledger from the store if the volume contains no ledger.
  restore: false
  volume:
    size: 20Gi
    storageClass: ""
  resources:
    requests: {cpu: "1", memory: 1Gi}
  nodeSelector: {}
  tolerations: []

# One Deployment per worker profile. `replicas` applies only when autoscaling is disabled.
workers:
  block:
    executors: 2
    replicas: 1
    # At 0, the first synchronous call after an idle period waits for a pod to start, and may time out.
    minReplicas: 0
    maxReplicas: 4
    backlogPerWorker: 32
    resources:
      requests: {cpu: "1", memory: 2Gi}
    nodeSelector: {}
    tolerations: []
  bundle:
    executors: 4
    replicas: 1
    minReplicas: 0
    maxReplicas: 32
    backlogPerWorker: 8
    resources:
      requests: {cpu: "4", memory: 8Gi}
    nodeSelector: {}
    tolerations: []

autoscaling:
  # Requires KEDA.
  enabled: true
  # Required if enabled: the URL of a Prometheus server that scrapes the scheduler.
  prometheusUrl: ""
  # Label matchers that select this fleet's series. Defaults to the labels that the ServiceMonitor adds.
  selector: ""
  pollingSeconds: 10
  # How long the backlog must be empty before scaling to zero.
  cooldownSeconds: 300

monitoring:
  # `serviceMonitor` and `rules` require the Prometheus Operator. The rules cover every fleet: enable them in one release.
  serviceMonitor: true
  rules: true
  # A ConfigMap labelled for Grafana's dashboard sidecar.
  dashboard: true
  # The labels by which your Prometheus selects ServiceMonitors and rules.
  labels: {}
