"""How to start each server with two workers. `folder` is for the server's own files."""

from harness.processes import free_ports
from tests.run_any.support.serving import gunicorn, python_in


def start_gunicorn(serve, folder, env, **options):
    return serve(gunicorn(python_in("servers"), "-c", "two_workers.conf.py"), env=env, **options)


def start_celery(serve, folder, env, **options):
    python, (port,) = python_in("servers"), free_ports(1)
    env = {**env, "BROKER_FOLDER": folder, "C_FORCE_ROOT": 1}
    serve([python, "celery_app.py"], env=env, stock=True, port=port)
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    command = [python, "-m", "celery", "-A", "celery_app", "worker", *alone]
    return serve(command, env=env, port=port, **options)


def start_litserve(serve, folder, env, **options):
    return serve([python_in("servers"), "litserve_app.py"], env=env, path="/predict", **options)


def start_bentoml(serve, folder, env, **options):
    command = [python_in("bentoml").with_name("bentoml"), "serve", "bentoml_app:Model"]
    command += ["--host", "127.0.0.1", "--port", "{port}"]
    return serve(command, env=env, path="/predict", isolated=True, **options)


def start_kserve(serve, folder, env, **options):
    command, path = [python_in("kserve"), "kserve_app.py"], "/v1/models/model:predict"
    return serve(command, env=env, path=path, isolated=True, **options)


def start_ray(serve, folder, env, app="ray_app:app", **options):
    """`serve run` always listens on port 8000, which is free in the namespace."""
    command, env = [python_in("ray").with_name("serve"), "run", app], {"REPLICAS": 2, **env}
    return serve(command, env=env, isolated=True, port=8000, **options)
