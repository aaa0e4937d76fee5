from probe import answer, seen


class Handler:
    def __init__(self):
        self.at_load = seen()

    def initialize(self, context):
        pass

    def handle(self, data, context):
        return [answer(request, self.at_load) for request in data]
