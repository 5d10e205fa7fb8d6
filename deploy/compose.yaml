# Each machine runs one of the two services. See "Containers" in docs/deployment.md.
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
  restart: unless-stopped

services:
  coordinator:
    <<: *fedgrove
    profiles: [coordinator]
    # Inside the container the host's address does not exist. `ports` decides who can connect.
    command: [coordinator, serve, /state, --listen, 0.0.0.0]
    ports: ["${FEDGROVE_ADDRESS:-127.0.0.1}:${FEDGROVE_PORT:-8443}:${FEDGROVE_PORT:-8443}"]
    volumes:
      - coordinator:/state
      - ${FEDGROVE_INBOX:-./inbox}:/inbox:ro

  site:
    <<: *fedgrove
    profiles: [site]
    command: [site, serve, /state]
    environment: [HTTPS_PROXY]
    volumes:
      - site:/state
      - ${FEDGROVE_INBOX:-./inbox}:/inbox:ro

volumes:
  coordinator:
  site:
