# Values for daskelm's own chart that admit the hub's notebooks.
storage:
  existingClaim: daskelm-data
networkPolicy:
  clients: &notebooks
    - podSelector:
        matchLabels: {app: jupyterhub, component: singleuser-server}
  viewers: *notebooks
