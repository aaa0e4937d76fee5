import json

import measured

serve = measured.load()


def app(environ, start_response):
    start_response("200 OK", [])
    return [json.dumps(serve()).encode()]
