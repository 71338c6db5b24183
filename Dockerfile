# Untested: this file has not been built. Use it as:
#   docker build -t weirgate .
#   docker run -p 8080:8080 weirgate serve --limit 100/1m --upstream http://app:3000
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --profile dist --locked --bin weirgate

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/dist/weirgate /usr/local/bin/
USER 65534
ENV WEIRGATE_LISTEN=0.0.0.0:8080
EXPOSE 8080
ENTRYPOINT ["weirgate"]
