{# A column's type cannot be altered, so a new column takes its place. -#}
ALTER TABLE {{ table }} ADD COLUMN _rowtap_new {{ type_name }};
UPDATE {{ table }} SET _rowtap_new = {{ column }};
ALTER TABLE {{ table }} DROP COLUMN {{ column }};
ALTER TABLE {{ table }} RENAME COLUMN _rowtap_new TO {{ column }}
