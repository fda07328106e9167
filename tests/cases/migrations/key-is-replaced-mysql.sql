--! on mysql
create table t(a int primary key, b int not null);
insert into t values (1, 1);
--! install t
--! may resend
--! unseen
insert into t values (2, 2);
alter table t drop primary key, add primary key (b);
insert into t values (1, 3);
--! rowtap install
--! drain
--! first t insert
