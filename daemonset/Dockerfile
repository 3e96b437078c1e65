# The programs are static, and the agent uses the host's CA certificates, so the image needs nothing else.
# The build context is the folder that `cargo build --release` fills; see docs/install.md.
FROM scratch
COPY nodewright-agent nodewright-runner nodewright-controller /
