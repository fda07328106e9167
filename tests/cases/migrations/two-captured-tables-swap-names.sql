create table t(id int primary key, v int);
create table u(id int primary key, w int);
insert into t values (1, 1);
insert into u values (2, 2);
--! install t u
--! may need install
--! may resend
insert into t values (3, 3);
alter table t rename to spare;
alter table u rename to t;
alter table spare rename to u;
insert into t values (4, 4);
