# From the project's root: docker build -f deploy/Dockerfile -t tailspan .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked && deploy/assemble-image target/release/tailspan /image

FROM scratch
COPY --from=build /image /
# A new Docker volume takes its owner from the folder that it covers.
COPY --from=build --chown=65532:65532 /image/var/lib /var/lib
USER 65532:65532
# The image has no /tmp, where `export` and `show` would put what they need not hold in memory.
ENV TAILSPAN_STATE_DIR=/var/lib/tailspan TMPDIR=/var/lib/tailspan
ENTRYPOINT ["/usr/local/bin/tailspan"]
