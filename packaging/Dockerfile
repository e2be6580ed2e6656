# scripts/bundle && docker build --file packaging/Dockerfile --tag NAME build
#
# For CPUs alone, --build-arg BASE=debian:12-slim is far smaller.
ARG BASE=nvidia/cuda:13.0.0-cudnn-runtime-ubuntu24.04
FROM ${BASE}
ADD trainerd-*-linux-*.tar.xz /opt/
RUN ln -s /opt/trainerd-*/bin/trainerd /usr/local/bin/trainerd
ENTRYPOINT ["trainerd"]
