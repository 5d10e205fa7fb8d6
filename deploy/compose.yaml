# Each machine runs one of the two services. See "Containers" in docs/guides/services.md.
name: fedgrove

x-fedgrove: &fedgrove
  image: fedgrove
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  coordinator:
    <<: *fedgrove
    profiles: [coordinator]
    restart: unless-stopped
    # Inside the container the host's address does not exist. `ports` decides who can connect.
    command: [coordinator, serve, /state, --listen, "0.0.0.0:8443"]
    ports: ["${FEDGROVE_ADDRESS:-127.0.0.1}:${FEDGROVE_PORT:-8443}:8443"]
    volumes:
      - coordinator:/state
      - ${FEDGROVE_INBOX:-./inbox}:/inbox:ro

  site:
    <<: *fedgrove
    profiles: [site]
    # A revoked site exits with 0, and so stays stopped.
    restart: on-failure
    command: [site, serve, /state]
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes:
      - site:/state
      - ${FEDGROVE_INBOX:-./inbox}:/inbox:ro

volumes:
  coordinator:
  site:
