--! beyond Babelfish
--! on sqlite mysql sqlserver
create table t(id int primary key, a int, b int);
--! install t
insert into t values (1, 1, 2);
alter table t rename column a to z;
insert into t values (2, 3, 4);
--! may resend
--! rowtap install
--! drain
--! first t insert
