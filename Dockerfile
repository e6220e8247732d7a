# Targets: cpu (the default), vulkan, rocm, cuda, and frigate for the companion. See docs/deployment.md.
ARG BASE=debian:trixie-slim
ARG CUDA_TOOLKIT=nvidia/cuda:13.0.0-devel-ubuntu24.04

FROM ${BASE} AS build
WORKDIR /src
COPY scripts scripts
RUN scripts/install-packages build
COPY . .
RUN cmake -B /build -G Ninja -DTENSORMILL_TESTS=OFF -DTENSORMILL_BENCH=OFF -DTENSORMILL_HIP=OFF \
 && scripts/stage-image /build /stage

FROM build AS build-vulkan
RUN cmake -B /build -DTENSORMILL_NETWORK_RUNTIME=vulkan && scripts/stage-image /build /stage

FROM build AS build-rocm
# Debian 13's HIP ends at gfx1103. With HIP_SUITE=experimental, HIP comes from there.
ARG HIP_SUITE
ARG HIP_TARGETS="gfx900;gfx906;gfx90a;gfx1010;gfx1030;gfx1100;gfx1101;gfx1102;gfx1103${HIP_SUITE:+;gfx1150;gfx1151;gfx1152;gfx1153;gfx1200;gfx1201}"
RUN scripts/take-hip-from "${HIP_SUITE}" && scripts/install-packages hip
RUN cmake -B /build -DTENSORMILL_HIP=ON -DTENSORMILL_IN_IMAGE=ON "-DTENSORMILL_HIP_TARGETS=${HIP_TARGETS}" \
 && scripts/stage-image /build /stage

FROM ${CUDA_TOOLKIT} AS cuda-toolkit
FROM build AS build-cuda
# Empty for CMake's default, which serves every card from Turing on.
ARG CUDA_ARCHS=
COPY --from=cuda-toolkit /usr/local/cuda/ /usr/local/cuda/
RUN cmake -B /build -DTENSORMILL_CUDA=ON ${CUDA_ARCHS:+"-DTENSORMILL_CUDA_ARCHS=$CUDA_ARCHS"} \
 && scripts/stage-image /build /stage

FROM ${BASE} AS runtime
# A named volume takes its directory's owner from the image.
RUN install -d -o 10001 -g 10001 -m 0770 /run/tensormill /var/lib/tensormill
ENV TENSORMILL_LISTEN=0.0.0.0:50051,unix:/run/tensormill/tensormill.sock \
    TENSORMILL_METRICS=0.0.0.0:9464 \
    TENSORMILL_STATE_DIR=/var/lib/tensormill \
    TENSORMILL_ADDRESS=unix:/run/tensormill/tensormill.sock
VOLUME /run/tensormill /var/lib/tensormill
EXPOSE 50051 9464
HEALTHCHECK --interval=10s --timeout=3s CMD ["tensormill", "health"]
ENTRYPOINT ["tensormill-server"]
COPY scripts/install-packages /usr/local/sbin/

FROM runtime AS vulkan
COPY --from=build-vulkan /stage /usr/local
# Mesa's lvp is a driver that runs on the CPU, where it is slow and would pass for a GPU.
RUN install-packages $(cat /usr/local/packages) networks-vulkan \
 && apt-get clean && rm -r /var/lib/apt/lists/* \
 && rm /usr/share/vulkan/icd.d/lvp_icd*.json /usr/lib/*/libvulkan_lvp.so
# With its compiled shaders kept, a new worker is soon as fast as the last.
ENV TENSORMILL_NETWORK_RUNTIME=vulkan MESA_SHADER_CACHE_DIR=/var/lib/tensormill
USER 10001:10001

FROM runtime AS rocm
ARG HIP_SUITE
COPY scripts/take-hip-from /usr/local/sbin/
COPY --from=build-rocm /stage /usr/local
RUN take-hip-from "${HIP_SUITE}" && install-packages $(cat /usr/local/packages) \
 && apt-get clean && rm -r /var/lib/apt/lists/*
USER 10001:10001

FROM runtime AS cuda
COPY --from=build-cuda /stage /usr/local
RUN install-packages $(cat /usr/local/packages) && apt-get clean && rm -r /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute
USER 10001:10001

FROM ${BASE} AS frigate
COPY scripts/install-packages /usr/local/sbin/
COPY client/python /src
RUN install-packages python && apt-get clean && rm -r /var/lib/apt/lists/* \
 && python3 -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir '/src[frigate]'
EXPOSE 9465
USER 10001:10001
ENTRYPOINT ["/opt/venv/bin/tensormill-frigate"]

FROM runtime AS cpu
COPY --from=build /stage /usr/local
RUN install-packages $(cat /usr/local/packages) && apt-get clean && rm -r /var/lib/apt/lists/*
USER 10001:10001
