# One image for Dataflow's workers, the Flex Template's launcher and the command line:
#   docker run --entrypoint shardwright IMAGE convert ...

# Beam's version must be the one in constraints.txt.
FROM apache/beam_python3.11_sdk:2.79.0 AS beam
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:20230622_RC00 AS launcher

FROM python:3.11-slim-bookworm
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/

# Numba keys its cache by processor. Kernels for this baseline load on any x86-64 server, and it
# has the CRC32C instruction. Numba reads a cache only where it may write, so all users may.
ENV NUMBA_CPU_NAME=x86-64-v2 \
    NUMBA_CPU_FEATURES=+sse4.2 \
    NUMBA_CACHE_DIR=/opt/shardwright/kernels \
    FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/shardwright/deploy/dataflow/launcher.py \
    RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1

WORKDIR /opt/shardwright
COPY . .
# pip compiles the bytecode.
RUN pip install --no-cache-dir --compile --constraint constraints.txt ".[dask]" \
    && pip check \
    && rm -rf build shardwright shardwright.egg-info \
    && python deploy/dataflow/warm_kernels.py \
    && chmod -R a+rwX "$NUMBA_CACHE_DIR"

WORKDIR /work
ENTRYPOINT ["/opt/apache/beam/boot"]
