--! on sqlite mysql sqlserver
create table t(id int primary key, v int);
insert into t values (1, 0);
--! install t
--! may need install
--! may resend
alter table t add extra int not null default 7;
