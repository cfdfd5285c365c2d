# The notebooks' image, on top of the workers', so that both have the same libraries:
#   docker build --build-arg BASE=daskelm -t daskelm-notebook deploy/jupyterhub
ARG BASE=daskelm
FROM ${BASE}
USER 0
RUN pip install --no-cache-dir jupyterhub jupyterlab jupyter-server-proxy ipywidgets \
    && install -d -o 1000 -g 1000 /home/jovyan
ENV HOME=/home/jovyan
USER 1000:1000
WORKDIR /home/jovyan
CMD ["jupyterhub-singleuser"]
