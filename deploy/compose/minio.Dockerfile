# MinIO no longer publishes images, so this installs conda-forge's build.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --override-channels --channel conda-forge minio-server \
    && micromamba clean --all --yes
USER root
RUN install --directory --owner "$MAMBA_USER" /data
USER $MAMBA_USER
