# The HTTP service, on the CPU. docs/serve.md has the commands.
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY rcnn_deploy rcnn_deploy
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[cpu,serve,tiff]"

FROM python:3.11-slim
COPY --from=build /opt/venv /opt/venv
COPY models/shapes.onnx /model.onnx
ENV PATH=/opt/venv/bin:$PATH
USER 65534:65534
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["rcnn-deploy", "serve", "/model.onnx", "--host", "0.0.0.0"]
