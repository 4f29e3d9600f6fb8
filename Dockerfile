FROM python:3.11-slim

# Older KubeRay operators probe a pod with wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 cdfsl && install -d -o cdfsl /work /data
COPY . /src
RUN pip install --no-cache-dir "/src[postgres]"

USER cdfsl
WORKDIR /work
ENV CDFSL_WORKDIR=/work HF_HOME=/work/huggingface
ENTRYPOINT ["cdfsl-bench"]
