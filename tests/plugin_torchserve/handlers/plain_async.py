import asyncio

from probe import answer, seen


class Handler:
    def initialize(self, context):
        self.at_load = seen()

    async def handle(self, data, context):
        await asyncio.sleep(0.01)
        return [answer(data[0], self.at_load)]
