"""The example notebook under a real JupyterHub with Unix accounts, in Chromium, and on clusters that it joins."""

import os
import re
import secrets
import shutil
import sys
from urllib.parse import urljoin

import nbformat
import psutil
import pytest
from distributed import LocalCluster, Security
from playwright.sync_api import expect, sync_playwright
from sandboxed import REPOSITORY, WORK, assert_annotates_matches_and_adapts, call, eventually, fetch, serve

HUB = "http://127.0.0.1:8000"
NOTEBOOK = REPOSITORY / "examples/cluster.ipynb"
PASSWORD = secrets.token_hex()
AGREEMENT = "The two models agree on 3,000 of 3,000 cells."
PATIENCE = 300_000
# The names of the tasks that the dashboard's task stream has drawn.
DRAWN_TASKS = """() => [...Bokeh.documents[0].all_models]
    .filter(model => model.data?.duration_text).flatMap(model => [...model.data.name])"""


@pytest.fixture(scope="module")
def hub():
    # The accounts exist only in the sandbox's own view of these folders.
    call("cp", "--archive", "/etc", "/run/etc")
    call("mount", "--bind", "/run/etc", "/etc")
    call("mount", "-t", "tmpfs", "tmpfs", "/var/log")
    (WORK / "home").mkdir()
    call("groupadd", "daskelm")
    for user, groups in {"ada": "daskelm", "ben": "daskelm", "guest": ""}.items():
        call("useradd", "--create-home", "--base-dir", WORK / "home", "--groups", groups, user)
        call("chpasswd", input=f"{user}:{PASSWORD}")
    call("install", "--owner=ada", NOTEBOOK, WORK / "home/ada")
    settings = ["--LabApp.news_url=", "--LabApp.extension_manager=readonly", "--LabApp.expose_app_in_browser=True"]
    settings.append("--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate")
    configuration = REPOSITORY / "deploy/jupyterhub/jupyterhub_config.py"
    serve("jupyterhub", "-f", configuration, *(f"--Spawner.args={setting}" for setting in settings), cwd=WORK)
    eventually(lambda: fetch(f"{HUB}/hub/health"))


@pytest.fixture(scope="module")
def browser(hub):
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


def visitor(browser):
    # Tall, because JupyterLab draws only the cells that are in view.
    context = browser.new_context(viewport={"width": 1200, "height": 6000})
    context.set_default_timeout(PATIENCE)
    return context.new_page()


def log_in(browser, user):
    page = visitor(browser)
    page.goto(f"{HUB}/hub/login?next=/hub/home")
    page.fill("[name=username]", user)
    page.fill("[name=password]", PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    return page


def run_cells(page, first, last):
    for index in range(first, last + 1):
        page.evaluate("index => { jupyterapp.shell.currentWidget.content.activeCellIndex = index }", index)
        assert page.evaluate("jupyterapp.commands.execute('notebook:run-cell')"), page.inner_text(".jp-Notebook")


@pytest.fixture(scope="module")
def notebook(browser):
    """Ada's notebook, run as far as its cluster."""
    page = log_in(browser, "ada")
    page.goto(f"{HUB}/hub/spawn?next=/user/ada/lab/tree/cluster.ipynb")
    page.wait_for_selector("text=| Idle")
    run_cells(page, 0, 1)
    yield page
    page.screenshot(path=WORK / "notebook.png")


@pytest.fixture(scope="module")
def link(notebook):
    link = notebook.get_by_role("link", name="Open the dashboard").get_attribute("href")
    assert re.fullmatch(r"/user/ada/proxy/\d+/status", link)
    return urljoin(HUB, link)


def as_user(user, code, **options):
    return call(sys.executable, "-c", code, user=user, cwd="/", env={"HOME": str(WORK / "home" / user)}, **options)


def test_only_the_group_may_log_in(browser):
    assert "Invalid username or password" in log_in(browser, "guest").inner_text("body")


def test_only_its_owner_opens_the_dashboard(browser, notebook, link):
    assert notebook.context.request.get(link).url == link
    stranger = visitor(browser)
    stranger.goto(link)
    assert stranger.url.startswith(f"{HUB}/hub/login")
    assert log_in(browser, "ben").goto(link).status == 403


def test_another_user_of_the_host_cannot_send_tasks(notebook, link):
    port = int(link.split("/")[-2])
    address = re.search(r"tls://127\.0\.0\.1:\d+", fetch(f"http://127.0.0.1:{port}/json/identity.json"))[0]
    connect = "from distributed import Client, Security; Client({!r}, security={}, timeout=5)"
    assert "CommClosedError" in as_user("ben", connect.format(address.replace("tls", "tcp"), None), expect=1)
    # Ben's client does not check whom it talks to, so it is the scheduler that refuses.
    trusting = f"""
import ssl
from distributed import Client, Security
class Trusting(Security):
    def get_connection_args(self, role):
        arguments = super().get_connection_args(role)
        arguments["ssl_context"].verify_mode = ssl.CERT_NONE
        return arguments
Client({address!r}, security=Trusting.temporary(), timeout=5)
"""
    assert "CommClosedError" in as_user("ben", trusting, expect=1)
    expect(notebook.locator(".jp-Notebook")).to_contain_text("CERTIFICATE_VERIFY_FAILED", timeout=PATIENCE)
    own = [p for p in psutil.process_iter(["username"]) if p.info["username"] == "ada"]
    assert {c.laddr.ip for p in own for c in p.net_connections() if c.status == psutil.CONN_LISTEN} == {"127.0.0.1"}


def test_the_hub_lets_no_cluster_start_without_tls(link):
    (server,) = [p for p in psutil.process_iter(["cmdline"]) if "jupyterhub-singleuser" in " ".join(p.info["cmdline"])]
    inherited = {name: value for name, value in server.environ().items() if name.startswith("DASK_")}
    start = "from distributed import LocalCluster; LocalCluster(n_workers=0, protocol='tcp', dashboard_address=None)"
    assert "encryption required" in call(sys.executable, "-c", start, env=inherited, expect=1)


def test_the_notebook_runs_with_its_tasks_live_on_the_dashboard(notebook, link):
    dashboard = notebook.context.new_page()
    dashboard.set_viewport_size({"width": 1200, "height": 700})
    dashboard.goto(link)
    dashboard.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
    assert "member" not in dashboard.evaluate(DRAWN_TASKS)

    n_cells = len(nbformat.read(NOTEBOOK, 4).cells)
    run_cells(notebook, 2, n_cells - 2)
    eventually(lambda: {"class-sums", "member", "answer"} <= set(dashboard.evaluate(DRAWN_TASKS)), 60)
    dashboard.screenshot(path=WORK / "dashboard.png")
    dashboard.close()

    run_cells(notebook, n_cells - 1, n_cells - 1)
    outputs = notebook.locator(".jp-OutputArea-output")
    expect(outputs.filter(has_text=AGREEMENT)).to_have_count(1)
    expect(outputs.filter(has_text="Closed.")).to_have_count(1)
    expect(outputs.filter(has_text="Training: 100%").locator(".progress-bar")).to_have_count(2)
    expect(outputs.locator("img")).to_have_count(4)
    expect(outputs.filter(has_text="Traceback")).to_have_count(0)


def test_a_user_of_the_hub_runs_the_commands_on_workers_of_her_own(hub):
    call("install", "--directory", "--owner=ada", folder := WORK / "home/ada/commands")
    settings = {"HOME": str(folder), "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}

    def as_ada(arguments):
        call(sys.executable, "-m", "daskelm", *arguments, "--workers", 2, user="ada", cwd=folder, env=settings)

    assert_annotates_matches_and_adapts(folder, as_ada)


def execute(name, settings):
    """Run the notebook without a browser, and give the text of its outputs."""
    folder = WORK / name
    folder.mkdir()
    shutil.copy(NOTEBOOK, folder)
    environment = os.environ | settings | {"HOME": str(folder)}
    call("jupyter", "execute", "--inplace", NOTEBOOK.name, cwd=folder, env=environment)
    cells = nbformat.read(folder / NOTEBOOK.name, 4).cells
    return str([cell.get("outputs") for cell in cells])


def test_the_notebook_joins_a_scheduler():
    security = Security.temporary()
    key = WORK / "client.pem"
    key.write_text(security.tls_client_cert + security.tls_client_key)
    options = {"security": security, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        settings = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": str(key) for name in ("CA_FILE", "CLIENT__CERT")}
        assert AGREEMENT in execute("joined", settings | {"DASK_SCHEDULER_ADDRESS": cluster.scheduler_address})
        assert "member" in cluster.scheduler.task_prefixes
        assert len(cluster.scheduler.workers) == 2


def test_the_notebook_uses_a_gateway():
    (WORK / "gateway.py").write_text("""
c.DaskGateway.backend_class = "dask_gateway_server.backends.local.UnsafeLocalBackend"
c.Proxy.address = "127.0.0.1:8010"
c.Backend.cluster_start_timeout = c.Backend.worker_start_timeout = 300
c.ClusterConfig.scheduler_cmd = ["dask", "scheduler"]
c.ClusterConfig.worker_cmd = ["dask", "worker"]
""")
    serve("dask-gateway-server", "-f", "gateway.py", cwd=WORK)
    eventually(lambda: fetch("http://127.0.0.1:8010/api/health"))
    # The last is what the hub's configuration sets.
    settings = {"DASK_GATEWAY__ADDRESS": "http://127.0.0.1:8010", "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION": "True"}
    outputs = execute("gateway", settings)
    assert AGREEMENT in outputs
    assert "http://127.0.0.1:8010/clusters/" in outputs
