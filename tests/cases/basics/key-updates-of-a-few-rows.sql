--! on postgres mysql mariadb sqlite
-- SQL Server logs all of a statement's deletes before its inserts.
create table t(id int primary key, v int);
insert into t values (10, 0), (20, 0), (30, 0), (40, 0);
--! install t
update t set id = id + 1 where id <= 10;
update t set id = id + 1 where id <= 20;
--! drain --batch-size 2
--! sent t delete insert delete insert delete insert
