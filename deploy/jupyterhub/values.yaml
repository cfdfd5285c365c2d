# Values for the JupyterHub Helm chart, in the namespace of a daskelm release named "daskelm".
# Add your authenticator under hub.config. Until then nobody can log in.
hub:
  config:
    JupyterHub:
      authenticator_class: "null"
    KubeSpawner:
      gid: 1000
      # Otherwise every notebook that starts would walk through the whole of the shared claim.
      pod_security_context: {fsGroupChangePolicy: OnRootMismatch}

singleuser:
  # deploy/jupyterhub/Dockerfile. The notebooks and the workers must have the same version of daskelm.
  image:
    name: registry.example.org/daskelm-notebook
    tag: 0.2.0
  # With gid above, the ids of the images and of daskelm's pods, which write to the same claim.
  uid: 1000
  fsGid: 1000
  cmd: jupyterhub-singleuser
  defaultUrl: /lab
  cpu: {guarantee: 1, limit: 2}
  memory: {guarantee: 4G, limit: 8G}
  extraEnv:
    DASK_SCHEDULER_ADDRESS: tls://daskelm-scheduler:8786
  extraFiles:
    dask:
      mountPath: /etc/dask/dask.yaml
      data:
        distributed:
          dashboard:
            link: "{JUPYTERHUB_SERVICE_PREFIX}proxy/daskelm-dashboard:8787/status"
          comm:
            require-encryption: true
            tls:
              ca-file: /etc/daskelm-tls/ca.crt
              client: {cert: /etc/daskelm-tls/tls.crt, key: /etc/daskelm-tls/tls.key}
    proxy:
      mountPath: /etc/jupyter/jupyter_server_config.json
      data:
        ServerProxy:
          host_allowlist: [localhost, 127.0.0.1, daskelm-dashboard]
  storage:
    extraVolumes:
      - {name: daskelm-tls, secret: {secretName: daskelm-tls, defaultMode: 288}} # 0440
      - {name: daskelm-data, persistentVolumeClaim: {claimName: daskelm-data}}
    extraVolumeMounts:
      - {name: daskelm-tls, mountPath: /etc/daskelm-tls, readOnly: true}
      - {name: daskelm-data, mountPath: /data}
  # The JupyterHub chart keeps notebooks from private addresses.
  networkPolicy:
    egress:
      - to:
          - podSelector:
              matchLabels: {app.kubernetes.io/instance: daskelm, app.kubernetes.io/component: scheduler}
        ports: [{port: 8786}, {port: 8787}]
