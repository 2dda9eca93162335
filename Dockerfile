# Wraps the static binary that "make release" builds. See docs/how-to/deploy.md.
FROM scratch
ARG TARGETARCH
COPY bin/release/image/${TARGETARCH}/ferry /ferry
COPY --chown=65532:65532 bin/release/image/empty /data
COPY --chown=65532:65532 bin/release/image/empty /tmp
USER 65532:65532
WORKDIR /data
VOLUME /data
EXPOSE 5672 1883 15672 7400/udp 7400/tcp
ENTRYPOINT ["/ferry"]
# Flags and not variables, which would silently override a site's node.toml.
CMD ["run", "--amqp", ":5672", "--mqtt", ":1883", "--http", ":15672"]
