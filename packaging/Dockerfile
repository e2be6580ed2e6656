# scripts/bundle && docker build --file packaging/Dockerfile --tag NAME build
#
# For CPUs alone, --build-arg BASE=debian:12-slim is far smaller.
ARG BASE=nvidia/cuda:13.0.0-cudnn-runtime-ubuntu24.04
FROM ${BASE}
# NVIDIA's image has no libcurl, which hf: weights and `trainerd data fetch` need.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
  && rm -rf /var/lib/apt/lists/*
ADD trainerd-*-linux-*.tar.xz /opt/
RUN ln -s /opt/trainerd-*/bin/trainerd /usr/local/bin/trainerd
# Kubernetes can tell that a user is not root only from a numeric id.
USER 1000
ENV HOME=/tmp
ENTRYPOINT ["trainerd"]
