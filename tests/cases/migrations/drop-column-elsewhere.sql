--! on mysql sqlserver
create table t(id int primary key, v int, w int);
--! install t
--! may need install
--! may resend
insert into t values (1, 1, 1);
alter table t drop column v;
insert into t values (2, 2);
update t set w = 9;
delete from t where id = 1;
--! drain
--! sent t insert truncate snapshot
