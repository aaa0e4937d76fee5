"""Celery with files for its broker. As a script, it turns each HTTP request into a task."""

import http.server
import json
import os
import threading

import celery
import measured

folder = os.environ["BROKER_FOLDER"]
app = celery.Celery(broker="filesystem://", backend=f"file://{folder}")
app.conf.broker_transport_options = {
    "data_folder_in": f"{folder}/queue",
    "data_folder_out": f"{folder}/staging",
    "control_folder": f"{folder}/control",
    "polling_interval": 0.05,
}
app.conf.update(worker_concurrency=2, worker_proc_alive_timeout=60)
os.makedirs(f"{folder}/queue", exist_ok=True)
os.makedirs(f"{folder}/staging", exist_ok=True)
publish_lock = threading.Lock()
serve = measured.load()


@app.task(name="predict", bind=True)
def predict(task):
    assert task.request.id
    return serve()


def publish_task():
    """Enqueue `predict` atomically. A worker exits if it reads a message that is still empty."""
    with publish_lock:
        result = predict.delay()
        for name in os.listdir(f"{folder}/staging"):
            os.rename(f"{folder}/staging/{name}", f"{folder}/queue/{name}")
    return result


class Front(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        answer = publish_task().get(timeout=80, interval=0.05)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


if __name__ == "__main__":
    http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Front).serve_forever()
