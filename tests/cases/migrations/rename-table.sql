--! on sqlite postgres mysql sqlserver
create table t(id int primary key, v int);
--! install t
insert into t values (1, 0);
alter table t rename to u;
insert into u values (2, 0);
--! captured u
--! may resend
--! rowtap install
--! drain
--! first t insert
