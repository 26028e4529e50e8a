# The image of a KubeRay cluster's head and workers; see docs/cluster.md. PyTorch's wheel includes CUDA's libraries.
# The full Python image has the C++ compiler that CompressAI needs, and the bash and wget that KubeRay runs.
FROM python:3.14

COPY dist/*.whl /tmp/wheels/
RUN pip install --no-cache-dir /tmp/wheels/*.whl && rm -r /tmp/wheels

RUN useradd --create-home --uid 1000 funnel
USER 1000
WORKDIR /home/funnel
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
