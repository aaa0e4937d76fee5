from probe import answer, seen
from ts.handler_utils.utils import send_intermediate_predict_response

from servepin_torchserve import PinnedHandler


class Handler(PinnedHandler):
    def initialize(self, context):
        self.at_load = seen()

    def handle(self, data, context):
        if data[0]["body"] == b"stream":
            for word in ("one ", "two "):
                send_intermediate_predict_response([word], context.request_ids, "", 200, context)
            return ["three"]
        return [dict(answer(request, self.at_load), batch=len(data)) for request in data]

    def describe_handle(self):
        return {"owner": "us"}
