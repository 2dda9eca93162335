# Runs one site from the folder ./site, which is a copy of the one that "ferry init" wrote for it:
#   OWNER="$(id -u):$(id -g)" docker compose up -d
# You can also put OWNER in a .env file beside this one. See docs/how-to/deploy.md.
services:
  ferry:
    image: ferry # built from the Dockerfile in Ferry's repository
    pull_policy: never
    # Only the folder's owner can read the site's key.
    user: ${OWNER:?set OWNER to the UID and GID that own ./site, such as 1000:1000}
    command: [run, /data, --listen, ":7400", --amqp, ":5672", --mqtt, ":1883", --http, ":15672"]
    volumes:
      - type: bind
        source: ./site
        target: /data
        bind: { create_host_path: false }
    ports:
      # Links from other sites. A site with no address needs neither line.
      - "7400:7400/udp"
      - "7400:7400/tcp"
      # These have no TLS, so they are published only to this machine. Clients still need a [[user]].
      - "127.0.0.1:5672:5672"
      - "127.0.0.1:1883:1883"
      - "127.0.0.1:15672:15672"
    restart: unless-stopped
    stop_grace_period: 60s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
