# Untested: this file has not been built. Use it as:
#   docker build -t weirgate .
#   docker run -p 8080:8080 -v weirgate:/var/lib/weirgate weirgate \
#     serve --limit 100/1m --upstream http://app:3000
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --bin weirgate

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/weirgate /usr/local/bin/
# The state file's folder. A new volume takes its owner from here.
RUN install -d -o 65534 -m 700 /var/lib/weirgate
VOLUME /var/lib/weirgate
USER 65534
ENV STATE_DIRECTORY=/var/lib/weirgate
ENV WEIRGATE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["weirgate"]
