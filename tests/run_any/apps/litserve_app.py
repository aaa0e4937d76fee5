import os

import litserve
import measured


class Model(litserve.LitAPI):
    def setup(self, device):
        self.serve = measured.load()

    def predict(self, request, context):
        return self.serve()


if __name__ == "__main__":
    server = litserve.LitServer(Model(), accelerator="cpu", workers_per_device=2, timeout=False)
    server.run("127.0.0.1", int(os.environ["PORT"]), num_api_servers=1, generate_client_file=False)
