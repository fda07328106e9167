CREATE TABLE IF NOT EXISTS _rowtap_captures (
  id BIGINT PRIMARY KEY,
  settings LONGTEXT NOT NULL,
  resends BIGINT NOT NULL DEFAULT 0,
  sound_from BIGINT NOT NULL DEFAULT 0,
  consumed BIGINT NOT NULL DEFAULT 0,
  touched BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS _rowtap_change_tables (
  id BIGINT PRIMARY KEY,
  capture BIGINT NOT NULL,
  shape LONGTEXT NOT NULL,
  UNIQUE (capture, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS _rowtap_consumers (
  name VARCHAR(100) PRIMARY KEY,
  destination LONGTEXT NOT NULL,
  wanted LONGTEXT NOT NULL,
  holder LONGTEXT NOT NULL,
  last_batch BIGINT NOT NULL DEFAULT 0,
  delivered_batch BIGINT NOT NULL DEFAULT 0,
  runs BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS _rowtap_positions (
  consumer VARCHAR(100) NOT NULL,
  capture BIGINT NOT NULL,
  later BIGINT NOT NULL,
  resends BIGINT NOT NULL DEFAULT 0,
  taken LONGTEXT NOT NULL,
  state LONGTEXT,
  rejected LONGTEXT,
  PRIMARY KEY (consumer, capture),
  UNIQUE (capture, consumer)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS _rowtap_journal (
  consumer VARCHAR(100) PRIMARY KEY,
  entry LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

CREATE TABLE IF NOT EXISTS _rowtap_runs (
  consumer VARCHAR(100) NOT NULL,
  number BIGINT NOT NULL,
  run LONGTEXT NOT NULL,
  PRIMARY KEY (consumer, number)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- A cascade is logged before it happens, and has a row here until it has. One that IGNORE skipped keeps it.
CREATE TABLE IF NOT EXISTS _rowtap_cascades (
  id BIGINT UNSIGNED AUTO_INCREMENT PRIMARY KEY,
  change_table VARCHAR(64) NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;

-- Last, and with its row in one statement: rowtap counts as installed once this table exists.
CREATE TABLE _rowtap_format (
  version BIGINT PRIMARY KEY,
  last_id BIGINT NOT NULL,
  source_id LONGTEXT NOT NULL,
  grantees LONGTEXT NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin
SELECT 1 AS version, 0 AS last_id, uuid() AS source_id, '[]' AS grantees;
