# The programs are static, and the agent uses the host's CA certificates, so the image needs nothing else.
# The context has a folder for each architecture, which `daemonset/build` fills on a machine of that architecture.
# Nothing runs during the build, so one machine builds the image for all of them without emulation.
FROM scratch
ARG TARGETARCH
COPY --chmod=755 ${TARGETARCH}/nodewright-agent ${TARGETARCH}/nodewright-runner ${TARGETARCH}/nodewright-controller /
LABEL org.opencontainers.image.title=nodewright-rs org.opencontainers.image.licenses=Apache-2.0
