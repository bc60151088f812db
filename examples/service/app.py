"""An HTTP service around one shared Predictor.

pip install fastapi uvicorn
MODEL=model.onnx uvicorn --app-dir examples/service app:app
curl --data-binary @photo.jpg "http://127.0.0.1:8000/detect?score_threshold=0.8"
"""

import os
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, HTTPException, Request

from rcnn_deploy import InputError, Predictor

MAX_UPLOAD_BYTES = 32 * 1024**2

predictor = Predictor(os.environ["MODEL"], device=os.environ.get("DEVICE", "auto"))
# Each run holds its own feature maps, so this bounds memory; further requests wait.
runs = CapacityLimiter(2)
app = FastAPI(title="rcnn-deploy example")


@app.get("/classes")
def classes() -> list[str]:
    return list(predictor.class_names)


@app.post("/detect")
async def detect(request: Request, score_threshold: float | None = None) -> dict[str, Any]:
    """The objects in the image that is the request's body."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_UPLOAD_BYTES:
            raise HTTPException(413, f"The image is over {MAX_UPLOAD_BYTES:,} bytes.")
    try:
        return await to_thread.run_sync(
            lambda: predictor(body, score_threshold=score_threshold).to_dict(), limiter=runs
        )
    except InputError as error:
        raise HTTPException(400, str(error)) from None
