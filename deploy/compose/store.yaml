# History in ClickHouse, and the fleet's page: LABEL_KEY=… docker compose -f compose.yaml -f store.yaml up --build
services:
  ttftproxy:
    environment:
      TTFTPROXY_STORE_URL: &store clickhouse://ttftproxy@clickhouse:9000/ttftproxy
      TTFTPROXY_STORE_PASSWORD: &password ${STORE_PASSWORD:-local}
      TTFTPROXY_LABEL_KEY: ${LABEL_KEY:?set it to one secret for all replicas, such as that of openssl rand -hex 16}

  clickhouse:
    image: clickhouse/clickhouse-server:${CLICKHOUSE_VERSION:-26.7}
    environment:
      CLICKHOUSE_USER: ttftproxy
      CLICKHOUSE_PASSWORD: *password
    volumes: [store:/var/lib/clickhouse]
    ports: ["127.0.0.1:9000:9000"] # for the commands on the host
    ulimits: {nofile: 262144}

  fleet:
    build: ../..
    command: [report, *store, --serve, ":8082"]
    environment:
      TTFTPROXY_STORE_PASSWORD: *password
      TTFTPROXY_ADMIN_BEARER_TOKEN: ${ADMIN_TOKEN:-local}
    ports: ["127.0.0.1:8082:8082"]
    read_only: true
    cap_drop: [ALL]

volumes:
  store:
