name: calibd

services:
  calibd:
    image: calibd
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      CALIBD_TOKENS: ${CALIBD_TOKENS:?put CALIBD_TOKENS=NAME:TOKEN in deploy/.env}
    ports:
      - 127.0.0.1:8417:8417
    volumes:
      - data:/data
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    stop_grace_period: 30s
    restart: unless-stopped

volumes:
  data:
