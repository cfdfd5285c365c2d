"""JupyterHub for daskelm on one shared host. Run it as root: jupyterhub -f jupyterhub_config.py"""

c = get_config()  # noqa: F821

# Passwords pass through here, so only the site's HTTPS proxy should reach it.
c.JupyterHub.bind_url = "http://127.0.0.1:8000"

# People log in with their Unix accounts, and each server runs as its owner.
c.JupyterHub.authenticator_class = "pam"
c.PAMAuthenticator.allowed_groups = {"daskelm"}
c.JupyterHub.spawner_class = "localprocess"
c.Spawner.default_url = "/lab"
c.Spawner.start_timeout = c.Spawner.http_timeout = 180

c.Spawner.environment = {
    # jupyter-server-proxy serves a loopback port under the user's own address, behind the hub's login.
    "DASK_DISTRIBUTED__DASHBOARD__LINK": "{JUPYTERHUB_SERVICE_PREFIX}proxy/{port}/status",
    # Every user of the host reaches loopback. With this, a cluster without TLS fails to start rather than
    # take their tasks.
    "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True",
}
