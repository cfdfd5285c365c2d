# A cluster for the Dask operator. Replace the image, and create the Secret daskelm-tls and the claim daskelm-data:
# docs/kubernetes.md shows how. The commands are spelled out because the operator's defaults no longer exist in Dask.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskelm
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: &pod-security
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - &scratch {name: scratch, emptyDir: {}}
        - &tls {name: tls, secret: {secretName: daskelm-tls, defaultMode: 288}} # 0440
      containers:
        - name: scheduler
          image: &image registry.example.org/daskelm:0.2.0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
          env: &settings
            - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
            - name: DASK_DISTRIBUTED__COMM__TLS
              value: >-
                {"ca-file": "/tls/ca.crt",
                "scheduler": {"cert": "/tls/tls.crt", "key": "/tls/tls.key"},
                "worker": {"cert": "/tls/tls.crt", "key": "/tls/tls.key"},
                "client": {"cert": "/tls/tls.crt", "key": "/tls/tls.key"}}
          ports:
            - {name: tcp-comm, containerPort: 8786}
            - {name: http-dashboard, containerPort: 8787}
          readinessProbe:
            httpGet: {path: /health, port: http-dashboard}
            periodSeconds: 5
            timeoutSeconds: 10
            failureThreshold: 12
          resources:
            requests: {cpu: 100m}
            limits: {cpu: "1", memory: 1Gi}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - &scratch-mount {name: scratch, mountPath: /tmp}
            - &tls-mount {name: tls, mountPath: /tls, readOnly: true}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: daskelm
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: *pod-security
      volumes:
        - *scratch
        - *tls
        - {name: data, persistentVolumeClaim: {claimName: daskelm-data}}
      containers:
        - name: worker
          image: *image
          # The address that the operator passes in is a tcp:// one. Keep the threads and memory within the limits.
          args: [dask, worker, "tls://daskelm-scheduler:8786", --name, $(DASK_WORKER_NAME),
                 --nthreads, "1", --memory-limit, 3840MiB, --no-dashboard]
          env: *settings
          resources:
            requests: {cpu: 250m}
            limits: {cpu: "1", memory: 4Gi}
          securityContext: *container-security
          volumeMounts:
            - *scratch-mount
            - *tls-mount
            - {name: data, mountPath: /data}
---
# Admits the cluster's own pods, and pods labelled as its clients.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskelm-operator-cluster
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: daskelm}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: daskelm}
        - podSelector:
            matchLabels: {daskelm-client: "true"}
