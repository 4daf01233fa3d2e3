FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags "-s -w -X main.version=$VERSION" -o ttftproxy ./cmd/ttftproxy

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/ttftproxy /ttftproxy
USER 65532:65532
ENV TTFTPROXY_LISTEN=:8080
EXPOSE 8080
ENTRYPOINT ["/ttftproxy"]
