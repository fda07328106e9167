--! on mysql-only
create table t(id int primary key, p point srid 4326, l geometry);
--! install t
insert into t values (1, st_srid(point(13.4, 52.5), 4326), st_geomfromtext('LINESTRING(52 13,48 2)', 4258));
--! row {"id": 1, "p": "SRID=4326;POINT(13.4 52.5)", "l": "SRID=4258;LINESTRING(13 52,2 48)"}
