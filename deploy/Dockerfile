# From the repository's root: docker build -f deploy/Dockerfile -t daskelm .
# BASE needs python3 (3.11 or later) with venv.
ARG BASE=docker.io/library/python:3.12-slim

FROM ${BASE} AS build
ARG EXTRAS=dashboard,report,s3
COPY . /src
# With a wheels folder in the checkout, nothing is downloaded. Dask serves /metrics only with prometheus-client.
RUN if [ -d /src/wheels ]; then export PIP_NO_INDEX=1 PIP_FIND_LINKS=/src/wheels; fi \
    && python3 -m venv /opt/daskelm \
    && /opt/daskelm/bin/pip install --no-cache-dir "/src[${EXTRAS}]" prometheus-client

FROM ${BASE}
COPY --from=build /opt/daskelm /opt/daskelm
# Everything that is written goes to /tmp, so the root can be read-only and the user any.
ENV PATH=/opt/daskelm/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /tmp
CMD ["daskelm", "--help"]
