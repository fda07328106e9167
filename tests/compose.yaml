# The servers that tests/run starts where a Docker engine runs. It chooses the ports and the password.
x-postgres: &postgres
  command: postgres -c wal_level=logical -c fsync=off
  healthcheck:
    test: pg_isready -h 127.0.0.1
    interval: 1s
    retries: 120

# The server and its clients take the port from MYSQL_TCP_PORT.
x-mysql: &mysql
  command: --max-allowed-packet=1G --innodb-flush-log-at-trx-commit=0 --sync-binlog=0
  healthcheck:
    test: mysqladmin ping -h 127.0.0.1
    interval: 1s
    retries: 120

services:
  postgres_oldest:
    <<: *postgres
    image: postgres:14
    ports: ["127.0.0.1:${POSTGRES_OLDEST_PORT:-5414}:${POSTGRES_OLDEST_PORT:-5414}"]
    environment:
      PGPORT: ${POSTGRES_OLDEST_PORT:-5414}
      POSTGRES_PASSWORD: ${PASSWORD:-rowtap}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256

  postgres_newest:
    <<: *postgres
    image: postgres:18
    command: postgres -c wal_level=logical -c fsync=off -c scram_iterations=1
    ports: ["127.0.0.1:${POSTGRES_NEWEST_PORT:-5418}:${POSTGRES_NEWEST_PORT:-5418}"]
    environment:
      PGPORT: ${POSTGRES_NEWEST_PORT:-5418}
      POSTGRES_PASSWORD: ${PASSWORD:-rowtap}
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256

  mysql_oldest:
    <<: *mysql
    image: mysql:8.0
    ports: ["127.0.0.1:${MYSQL_OLDEST_PORT:-3380}:${MYSQL_OLDEST_PORT:-3380}"]
    environment:
      MYSQL_TCP_PORT: ${MYSQL_OLDEST_PORT:-3380}
      MYSQL_ROOT_PASSWORD: ${PASSWORD:-rowtap}

  mysql:
    <<: *mysql
    image: mysql:8.4
    ports: ["127.0.0.1:${MYSQL_PORT:-3384}:${MYSQL_PORT:-3384}"]
    environment:
      MYSQL_TCP_PORT: ${MYSQL_PORT:-3384}
      MYSQL_ROOT_PASSWORD: ${PASSWORD:-rowtap}

  mysql_newest:
    <<: *mysql
    image: mysql:9.6
    ports: ["127.0.0.1:${MYSQL_NEWEST_PORT:-3396}:${MYSQL_NEWEST_PORT:-3396}"]
    environment:
      MYSQL_TCP_PORT: ${MYSQL_NEWEST_PORT:-3396}
      MYSQL_ROOT_PASSWORD: ${PASSWORD:-rowtap}

  mariadb:
    image: mariadb:10.11
    command: --port=${MARIADB_PORT:-3310} --max-allowed-packet=1G --log-bin=binlog --innodb-flush-log-at-trx-commit=0
    ports: ["127.0.0.1:${MARIADB_PORT:-3310}:${MARIADB_PORT:-3310}"]
    environment:
      MARIADB_ROOT_PASSWORD: ${PASSWORD:-rowtap}
    healthcheck:
      test: mysqladmin ping -h 127.0.0.1 -P ${MARIADB_PORT:-3310}
      interval: 1s
      retries: 120

  sqlserver:
    image: mcr.microsoft.com/mssql/server:2022-latest
    ports: ["127.0.0.1:${SQLSERVER_PORT:-1433}:1433"]
    environment:
      ACCEPT_EULA: "Y"
      MSSQL_SA_PASSWORD: ${PASSWORD:-Rowtap-2016}
    healthcheck:
      test: /opt/mssql-tools18/bin/sqlcmd -C -U sa -P "$$MSSQL_SA_PASSWORD" -Q 'SELECT 1'
      interval: 2s
      retries: 120

  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:${KAFKA_PORT:-9092}"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:${KAFKA_PORT:-9092},CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_NUM_PARTITIONS: 3
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server 127.0.0.1:${KAFKA_PORT:-9092} --list
      interval: 3s
      retries: 60
