--! on postgres mysql sqlserver
create table t(id int primary key, v int, w int);
insert into t values (1, 5, 5);
--! install t
--! may need install
--! may resend
insert into t values (2, 6, 6);
alter table t drop column w;
alter table t add column w int;
insert into t values (3, 7, 7);
