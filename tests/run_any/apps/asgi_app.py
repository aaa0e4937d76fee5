import asyncio

import fastapi
import measured

serve = measured.load()
app = fastapi.FastAPI()


@app.post("/on-the-loop")
async def on_the_loop():
    return serve()


@app.post("/in-anyio-thread")
def in_anyio_thread():
    return serve()


@app.post("/in-executor")
async def in_executor():
    return await asyncio.to_thread(serve)
