# From the repository's root: docker build -f deploy/Dockerfile -t hermod .
# Run it with a key, such as -e HERMOD_JWT_SECRET, or with -e HERMOD_OPEN=1 to let everyone in.

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION TARGETOS TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-X main.version=$VERSION" -o /hermod ./cmd/hermod && mkdir /data

FROM scratch
# For --jwks over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /hermod /hermod
# Jobs and values are kept here, and messages too with HERMOD_DATA=/data. A new volume takes its owner from here.
COPY --from=build --chown=65532:65532 /data /data
USER 65532:65532
ENV HERMOD_LISTEN=http://*:3000 HERMOD_MODE=production STATE_DIRECTORY=/data
VOLUME /data
EXPOSE 3000
ENTRYPOINT ["/hermod"]
CMD ["broker"]
