DROP TABLE IF EXISTS {{ aside }};
RENAME TABLE {{ old }} TO {{ aside }}, {{ new }} TO {{ old }};
DROP TABLE {{ aside }}
